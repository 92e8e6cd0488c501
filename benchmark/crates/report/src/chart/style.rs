//! Colours.

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("#{_0:06x}")]
pub struct Colour(u32);

pub const INK: Colour = Colour(0x1f2328);
pub const MUTED: Colour = Colour(0x59636e);
pub const GRID: Colour = Colour(0xdfe3e8);
pub const SHADE: Colour = Colour(0xf2f4f7);
pub const ALERT: Colour = Colour(0xb42318);
pub const WHITE: Colour = Colour(0xffffff);

/// Okabe and Ito's palette for colour-blind readers, with grey for its black and olive for its yellow, which is
/// too faint for a line on white.
const PALETTE: [u32; 8] = [0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x555555, 0xb5b019];

/// No palette keeps thirty cases apart, so each further round of it has its own lightness and its own dashes.
const ROUNDS: [(Colour, f64, &str); 5] =
    [(WHITE, 0.0, "none"), (INK, 0.4, "7 3"), (WHITE, 0.25, "2 2"), (INK, 0.2, "9 3 2 3"), (INK, 0.6, "14 4")];

impl Colour {
    pub fn mixed(self, other: Self, share: f64) -> Self {
        let channel = |shift: u32| {
            let [own, other] = [self, other].map(|colour| f64::from((colour.0 >> shift) & 0xff));
            ((own + (other - own) * share).round() as u32) << shift
        };
        Self(channel(16) | channel(8) | channel(0))
    }
}

/// How one case looks in every chart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub(super) id: usize,
    pub(super) colour: Colour,
    pub(super) dashes: &'static str,
}

impl Style {
    pub fn nth(id: usize) -> Self {
        let (towards, share, dashes) = ROUNDS[id / PALETTE.len() % ROUNDS.len()];
        Self { id, colour: Colour(PALETTE[id % PALETTE.len()]).mixed(towards, share), dashes }
    }

    /// For what belongs to no one case.
    pub const NEUTRAL: Self = Self { id: 1 << 21, colour: MUTED, dashes: "none" };
    /// For a broad pale line that lies under the others.
    pub const BAND: Self = Self { id: 1 << 20, colour: GRID, dashes: "none" };
}
