// Package core holds the few operators on which all sparse convolution runs: every ONNX
// dialect is rewritten into them, and package sparse calls them directly.
//
// They exchange two kinds of value, both plain int32 tensors with one canonical form, so any
// device's kernel may feed any other's.
//
// Sites are coordinates [N, 1+D], batch first, that are distinct, inside their [Grid] and
// ascending. [Sort] makes them from a user's rows. Features follow the order of their sites,
// which keeps a row's neighbours close to it in memory.
//
// A kernel map is two tensors:
//
//   - pairs [2, P]: input rows, then the output rows that they reach. They are ordered by tap
//     and then by output row, and no output row repeats within a tap.
//   - starts [K, C+1], where C counts the chunks of [ChunkRows] output rows: starts[t, c] is the
//     first pair of tap t whose output is in chunk c or later.
//
// Any run of chunks thus has a ready list of pairs for each tap, and each layer that shares the
// map picks the block size that suits its channels. [Neighbours] and [Spread] build maps from
// sites, and [Conv] applies them.
package core
