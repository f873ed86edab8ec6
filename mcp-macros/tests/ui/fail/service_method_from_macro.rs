macro_rules! counter {
    ($name:ident) => {
        /// Count.
        #[mcp::tool]
        pub fn $name(&self) -> usize {
            0
        }
    };
}

pub struct Library;

#[mcp::service]
impl Library {
    counter!(books);

    /// Open the library.
    #[mcp::tool]
    pub fn open(&self) {}
}

fn main() {}
