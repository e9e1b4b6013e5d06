//! Sugiyama layout of the rows. An edge that skips a rank passes through a dummy item in it.

use std::collections::HashMap;

use itertools::Itertools;

use super::canvas::{MARGIN, Point};
use super::rows::{Cell, Row};
use super::scene::Drawing;

const ITERATIONS: usize = 40;
const ROW_GAP: f64 = 26.0;
const DUMMY_GAP: f64 = 7.0;

pub struct Layout {
    /// Each row's top left corner.
    pub corners: Vec<Point>,
    /// By edge, from the bottom up: the points at which it leaves one rank and enters the next.
    pub routes: Vec<Vec<Point>>,
    pub size: Point,
}

/// A row, or a dummy with no width.
#[derive(Default)]
struct Item {
    rank: usize,
    left: f64,
    width: f64,
    /// The segments to the rank below, and to the rank above.
    segments: [Vec<Segment>; 2],
}

/// An item index, and an offset from its left side.
type Port = (usize, f64);

/// The part of an edge between two adjacent ranks.
struct Segment {
    offset: f64,
    neighbor: Port,
    weight: f64,
}

impl Layout {
    pub fn new(drawing: &Drawing, rows: &[Row], cells: &[Cell]) -> Self {
        let (mut items, paths) = create_items(drawing, rows, cells);
        let rank_count = items.iter().map(|item| item.rank + 1).max().unwrap_or(0);
        let mut ranks = vec![Vec::new(); rank_count];
        for (index, item) in items.iter().enumerate() {
            ranks[item.rank].push(index);
        }
        position_items(&mut items, &mut ranks);
        let shift = MARGIN - items.iter().map(|item| item.left).fold(f64::MAX, f64::min);
        items.iter_mut().for_each(|item| item.left += shift);
        let x = |(item, offset): Port| items[item].left + offset;

        // Each rank's top and bottom. The gap grows with the horizontal extent of its edges.
        let (mut bands, mut y) = (vec![(0.0, 0.0); rank_count], MARGIN);
        for (rank, band) in ranks.iter().zip(&mut bands).rev() {
            let heights = rank.iter().flat_map(|&i| rows.get(i)).map(Row::get_height);
            *band = (y, y + heights.fold(0.0, f64::max));
            let extents = rank.iter().flat_map(|&item| {
                let segments = items[item].segments[0].iter();
                segments.map(move |segment| (x((item, segment.offset)) - x(segment.neighbor)).abs())
            });
            y = band.1 + (22.0 + 0.16 * extents.fold(0.0, f64::max)).min(90.0);
        }
        let get_route = |path: &Vec<Port>| {
            Vec::from_iter(path.array_windows().flat_map(|&[low, high]| {
                let (exit, entry) = (bands[items[low.0].rank].0, bands[items[high.0].rank].1);
                [Point::new(x(low), exit), Point::new(x(high), entry)]
            }))
        };
        let get_corner = |item: &Item| Point::new(item.left, bands[item.rank].0);
        let right = items.iter().map(|i| i.left + i.width).fold(0.0, f64::max);
        Self {
            corners: items[..rows.len()].iter().map(get_corner).collect(),
            routes: paths.iter().map(get_route).collect(),
            size: Point::new(right + MARGIN, bands[0].1 + MARGIN),
        }
    }
}

/// Returns the rows followed by the dummies, and each edge's ports from the bottom up.
fn create_items(drawing: &Drawing, rows: &[Row], cells: &[Cell]) -> (Vec<Item>, Vec<Vec<Port>>) {
    let endpoints = Vec::from_iter(drawing.edges.iter().map(|edge| {
        let mut nodes = [edge.source, edge.target];
        nodes.sort_by_key(|&node| cells[node].row);
        nodes
    }));
    let row_pairs = (endpoints.iter()).map(|nodes| nodes.map(|node| cells[node].row));
    // A row's rank is the length of the longest path to it.
    let mut ranks = vec![0; rows.len()];
    for [low, high] in row_pairs.filter(|[low, high]| low != high).sorted() {
        ranks[high] = ranks[high].max(ranks[low] + 1);
    }
    let create_item = |rank, width| Item {
        rank,
        width,
        ..Item::default()
    };
    let mut items =
        Vec::from_iter((ranks.iter().zip(rows)).map(|(&r, row)| create_item(r, row.width)));

    // Edges with the same lower node and state share their dummies.
    let (mut dummies, mut paths) = (HashMap::new(), Vec::new());
    for (edge, [low, high]) in drawing.edges.iter().zip(endpoints) {
        let [from, to] = [low, high].map(|node| (cells[node].row, cells[node].center));
        let mut path = vec![from];
        for rank in ranks[from.0] + 1..ranks[to.0] {
            let key = (low, rank, edge.state);
            let dummy = *dummies.entry(key).or_insert(items.len());
            items.extend((dummy == items.len()).then(|| create_item(rank, 0.0)));
            path.push((dummy, 0.0));
        }
        path.extend((from.0 != to.0).then_some(to));
        for pair in path.array_windows() {
            let [low, high] = pair.map(|port| get_anchor_port(rows, port));
            // A high weight between dummies keeps long edges straight.
            let joins_dummies = low.0.min(high.0) >= rows.len();
            let weight = if joins_dummies { 6.0 } else { 1.0 };
            let weight = weight * if edge.state.is_inactive() { 0.3 } else { 1.0 };
            for (side, (item, offset), neighbor) in [(1, low, high), (0, high, low)] {
                items[item].segments[side].push(Segment {
                    offset,
                    neighbor,
                    weight,
                });
            }
        }
        paths.push(path);
    }
    (items, paths)
}

/// Moves a box's port towards its centre. Edges enter on the left and leave on the right, so
/// aligning the ports themselves would shift each box to the right of the previous one.
fn get_anchor_port(rows: &[Row], (item, offset): Port) -> Port {
    match rows.get(item) {
        Some(row) if row.group.is_boxed() => (item, 0.85 * row.width / 2.0 + 0.15 * offset),
        _ => (item, offset),
    }
}

/// Moves each item towards its neighbours' barycentre, in alternating upward and downward passes.
/// The first quarter of the passes use one side and reorder the ranks; the others use both sides.
fn position_items(items: &mut [Item], ranks: &mut [Vec<usize>]) {
    for iteration in 0..ITERATIONS {
        let (reorders, side) = (iteration < ITERATIONS / 4, iteration % 2);
        let sides = if reorders { side..side + 1 } else { 0..2 };
        for rank in ranks.iter_mut() {
            let mut targets = Vec::from_iter(rank.iter().map(|&index| {
                let mut target = TargetPosition {
                    index,
                    left: items[index].left,
                    weight: 1e-6,
                };
                for segment in items[index].segments[sides.clone()].iter().flatten() {
                    let left = items[segment.neighbor.0].left + segment.neighbor.1;
                    target.merge_target(left - segment.offset, segment.weight);
                }
                target
            }));
            if reorders {
                // Rounding preserves the declaration order of items with equal targets.
                targets.sort_by_key(|t| (t.left + items[t.index].width / 2.0).round() as i64);
                *rank = targets.iter().map(|target| target.index).collect();
            }
            remove_overlaps(items, &targets);
        }
        // `ITERATIONS` is even, so the original order is restored.
        ranks.reverse();
    }
}

/// The preferred position of an item's left side, as a weighted mean.
#[derive(Clone, Copy)]
struct TargetPosition {
    index: usize,
    left: f64,
    weight: f64,
}

impl TargetPosition {
    fn merge_target(&mut self, left: f64, weight: f64) {
        self.weight += weight;
        self.left += (left - self.left) * weight / self.weight;
    }
}

/// Sets the non-overlapping positions nearest to `targets`, by pooling adjacent violators.
fn remove_overlaps(items: &mut [Item], targets: &[TargetPosition]) {
    let mut offsets = vec![0.0];
    for pair in targets.array_windows() {
        let [first, second] = pair.map(|target| items[target.index].width);
        let gap = match (first > 0.0, second > 0.0) {
            (true, true) => ROW_GAP,
            (false, false) => DUMMY_GAP,
            _ => 2.0 * DUMMY_GAP,
        };
        offsets.push(offsets[offsets.len() - 1] + first + gap);
    }
    // A pool is a run of touching items, which starts at its `index` in `targets`.
    let mut pools: Vec<TargetPosition> = Vec::new();
    for (index, mut pool) in targets.iter().copied().enumerate() {
        pool.index = index;
        pool.left -= offsets[index];
        while let Some(mut earlier) = pools.pop_if(|earlier| earlier.left > pool.left) {
            earlier.merge_target(pool.left, pool.weight);
            pool = earlier;
        }
        pools.push(pool);
    }
    let mut end = targets.len();
    for pool in pools.iter().rev() {
        for index in pool.index..end {
            items[targets[index].index].left = pool.left + offsets[index];
        }
        end = pool.index;
    }
}
