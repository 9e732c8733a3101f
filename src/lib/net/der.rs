//! DER, for what the crates cannot read or write: attribute certificates and proxies.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const UTF8: u8 = 0x0c;
pub const UTC_TIME: u8 = 0x17;
pub const GENERALIZED_TIME: u8 = 0x18;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// Plus its number, the tag of a field such as `[0]` that holds others.
pub const FIELD: u8 = 0xa0;

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

/// Its identifier, whether it is critical, and its value.
pub type Extension<'a> = (&'a [u8], bool, &'a [u8]);

/// With what follows it.
fn split(bytes: &[u8]) -> Option<(Element<'_>, &[u8])> {
    let (&[tag, short], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match short {
        0..=0x7f => (usize::from(short), rest),
        0x81..=0x84 => {
            let (digits, rest) = rest.split_at_checked(usize::from(short - 0x80))?;
            (digits.iter().fold(0, |sum, it| sum << 8 | usize::from(*it)), rest)
        }
        _ => return None,
    };
    let (body, rest) = rest.split_at_checked(length).filter(|_| tag & 0x1f != 0x1f)?;
    Some((Element { tag, body, whole: &bytes[..bytes.len() - rest.len()] }, rest))
}

/// The one element that fills these bytes.
pub fn read(bytes: &[u8]) -> Option<Element<'_>> {
    split(bytes).filter(|it| it.1.is_empty()).map(|it| it.0)
}

impl<'a> Element<'a> {
    pub fn tagged(self, tag: u8) -> Option<Element<'a>> {
        (self.tag == tag).then_some(self)
    }

    pub fn parts(self) -> Option<Vec<Element<'a>>> {
        let (mut parts, mut rest) = (Vec::new(), self.body);
        while !rest.is_empty() {
            let next = split(rest)?;
            parts.push(next.0);
            rest = next.1;
        }
        Some(parts)
    }

    pub fn exactly<const N: usize>(self) -> Option<[Element<'a>; N]> {
        self.parts()?.try_into().ok()
    }

    /// Its only part.
    pub fn inner(self) -> Option<Element<'a>> {
        read(self.body)
    }

    pub fn extensions(self) -> Option<Vec<Extension<'a>>> {
        let read = |extension: Element<'a>| match extension.parts()?[..] {
            [id, value] => Some((id.body, false, value.body)),
            [id, flag, value] => Some((id.body, flag.tagged(BOOLEAN)?.body != [0], value.body)),
            _ => None,
        };
        self.parts()?.into_iter().map(read).collect()
    }
}

pub fn write(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = body.len().to_be_bytes();
    let digits = &length[length.iter().position(|it| *it != 0).unwrap_or(length.len() - 1)..];
    let count = (body.len() > 0x7f).then_some(0x80 + digits.len() as u8);
    [&[tag], count.as_slice(), digits, &body].concat()
}
