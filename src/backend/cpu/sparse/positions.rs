//! Output positions that share a pass over a list, so that each weight is loaded once per group.

use std::ops::Range;

use crate::lower::plan::ConvAxis;

/// Offsets in rows from the start of a channel.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub output: usize,
    /// The input under tap 0, which may be padding.
    pub input: isize,
}

/// One, two or four positions with the same valid taps.
#[derive(Clone, Default)]
pub(super) struct PositionGroup {
    pub taps: [Range<usize>; 2],
    count: usize,
    positions: [Position; Self::MAX_SIZE],
}

impl PositionGroup {
    pub const MAX_SIZE: usize = 4;

    /// The largest group whose rows of `row_vectors` fit in `max_vectors`.
    pub const fn choose_size(max_vectors: usize, row_vectors: usize) -> usize {
        match max_vectors / row_vectors {
            size @ ..Self::MAX_SIZE => size,
            _ => Self::MAX_SIZE,
        }
    }

    /// Groups consecutive `[block, y, x]` coordinates, at most `max_size` per group.
    pub fn visit_groups(
        [y_axis, x_axis]: [ConvAxis; 2],
        coordinates: impl Iterator<Item = [usize; 3]>,
        max_size: usize,
        mut visit: impl FnMut(&Self),
    ) {
        let mut flush_group = |group: &mut Self| {
            if group.count == 3 {
                group.count = 2;
                visit(group);
                (group.positions[0], group.count) = (group.positions[2], 1);
            }
            if group.count > 0 {
                visit(group);
            }
            group.count = 0;
        };
        let mut group = Self::default();
        coordinates.for_each(|[block, y, x]| {
            let taps = [y_axis.get_valid_taps(y), x_axis.get_valid_taps(x)];
            if group.count == max_size || taps != group.taps {
                flush_group(&mut group);
                group.taps = taps;
            }
            let line = (block * y_axis.inputs) as isize + y_axis.get_origin(y);
            group.positions[group.count] = Position {
                output: (block * y_axis.outputs + y) * x_axis.outputs + x,
                input: line * x_axis.inputs as isize + x_axis.get_origin(x),
            };
            group.count += 1;
        });
        flush_group(&mut group);
    }

    /// Returns `None` unless the group has exactly `N` positions.
    #[inline(always)]
    pub fn as_array<const N: usize>(&self) -> Option<&[Position; N]> {
        self.positions.first_chunk().filter(|_| self.count == N)
    }
}

/// Evaluates `$body` with the group's positions as an array of at most `$max` elements.
macro_rules! with_positions {
    ($group:expr, $max:expr, $positions:ident => $body:expr) => {
        if const { $max >= 4 }
            && let Some($positions) = $group.as_array::<4>()
        {
            $body
        } else if const { $max >= 2 }
            && let Some($positions) = $group.as_array::<2>()
        {
            $body
        } else if let Some($positions) = $group.as_array::<1>() {
            $body
        }
    };
}
pub(super) use with_positions;
