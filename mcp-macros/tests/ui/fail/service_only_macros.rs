macro_rules! counter {
    ($name:ident) => {
        /// Count.
        #[mcp::tool]
        pub fn $name() -> usize {
            0
        }
    };
}

counter!(shelves);

pub struct Library;

#[mcp::service]
impl Library {
    counter!(books);
}

fn main() {}
