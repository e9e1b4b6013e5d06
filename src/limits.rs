//! The limits of a `.net` program, as documented in `docs/language.md`.

/// Bytes of a program, with all its imports.
pub const MAX_SOURCE_BYTES: usize = 32 << 20;
/// The nesting depth of braces, brackets, lists and paths.
pub const MAX_NESTING: usize = 32;
/// The nesting depth of scopes, loops, template calls and imports.
pub const MAX_EXPANSION_DEPTH: usize = 100;
/// Statements, loop iterations and values, after expansion.
pub const MAX_EXPANSION_STEPS: usize = 3_000_000;
/// Bytes of a name, and of a layer's full path.
pub const MAX_NAME_BYTES: usize = 1000;
pub const MAX_LAYERS: usize = 50_000;
pub const MAX_CONNECTIONS: usize = 200_000;
/// Live layers, connections and connections per layer in a network solved from its anatomy.
pub const MAX_SOLVED_LAYERS: usize = 2000;
pub const MAX_SOLVED_CONNECTIONS: usize = 5000;
pub const MAX_SOLVED_INPUTS: usize = 300;
/// Stages or augmentations in one list.
pub const MAX_STAGES: usize = 100;
pub const MAX_CHANNELS: usize = 1 << 20;
/// Source channels, summed over all connections.
pub const MAX_SOURCE_CHANNELS: usize = 1 << 25;
/// The height or width of a map.
pub const MAX_SIDE: usize = 1 << 14;
/// A kernel's size, stride or padding.
pub const MAX_WINDOW: usize = 1 << 10;
/// Dense weights per connection or stage.
pub const MAX_KERNEL_WEIGHTS: usize = 1 << 31;
/// Rewrite passes declared in a program, or added by the caller.
pub const MAX_PASSES: usize = 100;
/// Properties per `sweep` block; combinations per sweep; combinations times seeds.
pub const MAX_SWEEP_AXES: usize = 100;
pub const MAX_SWEEP_CELLS: usize = 2000;
pub const MAX_SWEEP_RUNS: usize = 20_000;
pub const MAX_EPOCHS: usize = 1_000_000;
pub const MAX_BATCH: usize = 1 << 16;
/// Errors and warnings per compilation.
pub const MAX_DIAGNOSTICS: usize = 100;
/// Nodes and edges in a graph layout. The matrix view has no limit.
pub const MAX_DRAWN_LAYERS: usize = 1000;
pub const MAX_DRAWN_CONNECTIONS: usize = 5000;
