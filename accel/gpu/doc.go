// Package gpu runs operators on an NVIDIA GPU. It is pure Go over a [Driver], which
// package accel/cuda supplies. It holds the kernels of the standard operators, and
// exports what a plugin needs to write its own in CUDA C.
//
// # Writing a kernel
//
// An operator implements [Operator]. Its GPU method runs once, at load: it states the
// layouts and storage types that it needs, uploads packed weights, and returns a [Kernel].
//
// A kernel does not run on every frame. It records launches through a [Recorder], and the
// runtime replays them as one CUDA graph until a capacity, a shape or an address changes.
// So Record may allocate, and may specialise its source for the exact shapes, strides and
// types that it sees. It never sees device data, and never waits.
//
// Sources need no headers. Each is compiled after kernels/prelude.cuh, which has the
// 16-bit types, vector access, warp and block sums, tensor-core instructions, and the
// device side of [Extent] and [Fault]. Every launch is checked against the sizes of the
// function's parameters. Results must not depend on timing: no floating-point atomics.
//
// # Row counts
//
// After [Build.Padded], a symbolic extent arrives as a capacity, which is at least 1 and
// changes rarely. Shapes and strides are those of the capacity. The true count lives on
// the device: pass [Recorder.Extent] to the function, size the grid for the capacity, and
// let blocks past the count return. Rows past the count hold garbage, NaN included; a
// kernel may write there, but nothing read there may reach a result, an index or a fault.
//
// An extent declared with ops.Check.AtMost always arrives as a capacity, which may be below
// its bound. Once in each run the kernel calls set on its Extent with the count that it
// needs, even if that exceeds the capacity, and writes only the rows that fit. Readers
// see the count clamped to the capacity, and must stay within their memory on such a
// cut-off result. The runtime then grows the capacity and runs the frame again, ignoring
// faults. An extent that only ops.Call.Resize could settle has no GPU kernel: decline.
//
// # Precisions
//
// The graph's types never change, but under fp16, bf16 and int8 a float32 value may be stored
// in 16 bits. Operands arrive in their own types unless the kernel says otherwise with
// [Build.Narrow] or [Build.Follow]; at Record a tensor's Type is how it is stored.
// Arithmetic and accumulation stay in float32, except in layers that sum integers.
//
// Values become narrow only where they leave a layer with weights, and stay so through
// what follows, so geometry that is computed from the inputs never does. In the other
// direction, whatever feeds a sampling position (see [Positional]), a comparison, a
// ranking, a conversion to integers or a graph output through element-wise arithmetic
// and data movement is marked Precise, and stays float32 from the layer that made it.
package gpu
