//! The numbers that progress is reported in.

pub(super) mod sealed {
    pub trait Amount: Copy {
        fn to_f64(self) -> f64;
    }

    pub trait Total: Copy {
        fn to_total(self) -> Option<f64>;
    }

    /// Tells whether the `T` of an `Option<T>` is written in the program or left open.
    pub trait Inner<T> {
        type Is;
    }
    #[derive(Debug)]
    pub struct Open;
    #[derive(Debug)]
    pub struct Written;

    impl<Any: ?Sized> Inner<f64> for Any {
        type Is = Written;
    }

    /// Asked about a `T` that is still open, the compiler answers from this type's own `Inner<u64>`.
    pub type Probe = dyn Inner<u64, Is = Open>;
}

/// An amount of progress: any primitive number.
#[diagnostic::on_unimplemented(message = "progress is a primitive number, and `{Self}` is none")]
pub trait Amount: sealed::Amount {}

/// The total of some progress: any primitive number, or an `Option` of `u64` or `f64` if it may be
/// unknown.
#[diagnostic::on_unimplemented(
    message = "a total is a primitive number, `None`, an `Option<u64>` or an `Option<f64>`, and `{Self}` is none of them"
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

impl Total for Option<u64> {}
impl sealed::Total for Option<u64> {
    fn to_total(self) -> Option<f64> {
        self.map(|total| total as f64)
    }
}

// This is for `Option<f64>` alone. Written plainly, it would leave a bare `None` with two types to
// choose from. The bound fails while `T` is open, so that only `Option<u64>` fits a bare `None`.
/// An `Option<f64>`.
#[diagnostic::do_not_recommend]
impl<T: Amount> Total for Option<T> where sealed::Probe: sealed::Inner<T, Is = sealed::Written> {}
impl<T: Amount> sealed::Total for Option<T>
where
    sealed::Probe: sealed::Inner<T, Is = sealed::Written>,
{
    fn to_total(self) -> Option<f64> {
        self.map(T::to_f64)
    }
}
