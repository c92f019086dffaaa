//! The encoding of messages and of the checkpoint. Both ends are one build on one machine.

use nix::sys::signal::Signal;
use oomparse::cgroup::Version;
use oomreport::{Cause, Line, MemoryOption, Timestamp};

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Reads a value from the front of `input`. `None` if there is none.
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(mut input: &[u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }
}

/// Encodes a struct as its fields, in this order.
macro_rules! wire_struct {
    ($name:ident { $($field:ident),+ }) => {
        impl $crate::protocol::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::protocol::Wire::put(&self.$field, out);)+
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::protocol::Wire::take(input)?),+ })
            }
        }
    };
}

/// Encodes an enum as its variant's number, and then that variant's fields.
macro_rules! wire_enum {
    ($name:ident { $($tag:literal => $variant:ident { $($field:ident),* }),+ }) => {
        impl $crate::protocol::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        out.push($tag);
                        $($crate::protocol::Wire::put($field, out);)*
                    })+
                }
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                match <u8 as $crate::protocol::Wire>::take(input)? {
                    $($tag => Some(Self::$variant {
                        $($field: $crate::protocol::Wire::take(input)?),*
                    }),)+
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use {wire_enum, wire_struct};

macro_rules! wire_numbers {
    ($($type:ty),+) => {
        $(impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        })+
    };
}
wire_numbers!(u8, i32, u32, i64, u64);
wire_enum!(Version { 1 => V1 {}, 2 => V2 {} });

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(u8::take(input)? != 0)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Wire::take(input)?).ok()
    }
}

impl Wire for Cause {
    fn put(&self, out: &mut Vec<u8>) {
        self.word().to_owned().put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::from_word(&String::take(input)?)
    }
}

impl Wire for Signal {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as i32).put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        i32::take(input)?.try_into().ok()
    }
}

impl Wire for Timestamp {
    fn put(&self, out: &mut Vec<u8>) {
        self.unix_us().put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::from_unix_us(i64::take(input)?)
    }
}

/// It loses its commands, since a hook's lines also go to slurmd's log.
impl Wire for Line {
    fn put(&self, out: &mut Vec<u8>) {
        self.public_text().to_owned().put(out);
        self.fixed.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self::restore(String::take(input)?, bool::take(input)?))
    }
}

impl Wire for MemoryOption {
    fn put(&self, out: &mut Vec<u8>) {
        let tagged: (u8, u64) = match *self {
            Self::PerCpu(mb) => (1, mb),
            Self::PerGpu(mb) => (2, mb),
            Self::PerNode(mb) => (0, mb),
            _ => unreachable!("the plugin makes no other"),
        };
        tagged.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match <(u8, u64)>::take(input)? {
            (0, mb) => Some(Self::PerNode(mb)),
            (1, mb) => Some(Self::PerCpu(mb)),
            (2, mb) => Some(Self::PerGpu(mb)),
            _ => None,
        }
    }
}
