//! The numbers that progress is reported in.

pub(super) mod sealed {
    pub trait Amount: Copy {
        fn to_f64(self) -> f64;
    }

    pub trait Total: Copy {
        fn to_total(self) -> Option<f64>;
    }
}

/// An amount of progress: any primitive number.
#[diagnostic::on_unimplemented(message = "progress is a primitive number, and `{Self}` is none")]
pub trait Amount: sealed::Amount {}

/// The total of some progress: any primitive number, or an `Option<u64>` if it may be unknown.
#[diagnostic::on_unimplemented(
    message = "a total is a primitive number, `None` or an `Option<u64>`, and `{Self}` is none of them"
)]
pub trait Total: sealed::Total {}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Amount for $number {}
        impl sealed::Amount for $number {
            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
        impl Total for $number {}
        impl sealed::Total for $number {
            #[inline]
            fn to_total(self) -> Option<f64> {
                Some(self as f64)
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

// A second `Option` here would leave the type of a bare `None` unknown.
impl Total for Option<u64> {}
impl sealed::Total for Option<u64> {
    fn to_total(self) -> Option<f64> {
        self.map(|total| total as f64)
    }
}
