// Package sparse is sparse convolution in two, three and four dimensions, for ONNX files and for
// use on its own.
//
// [Ops] brings the nodes of exported models to an Engine. Without a model, a [Runner] makes
// [Tensor]s from coordinates and features, and [Layer]s from weights; [Tensor.Conv] chains
// layers, which share their kernel maps unasked. Both run on the operators of package core, as do
// package rulebook, with mmcv's calls and the gradients, and package minkowski.
//
// A result has the same bits on every run, for any number of threads and any order of the input rows.
package sparse

import (
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/sparse/core"
	"github.com/bevrt/bevrt/plugins/sparse/dialect"
)

// Ops lists the ONNX operators: SparseConv3d, SubMConv3d, NVIDIA's sparse file and Autoware's nodes.
func Ops() []ops.Def { return dialect.Ops() }

// Geometry describes a convolution: its Mode, and the lists Kernel, Stride, Padding, Dilation and
// OutputPadding, each with one value for every axis or one for all.
type Geometry = core.Geometry

// The modes of a [Geometry].
const (
	Regular     = core.Regular     // outputs every cell that a tap reaches, ascending
	Submanifold = core.Submanifold // keeps the input's rows, in their order
	Transposed  = core.Transposed  // as Regular, for the transposed convolution
	Inverse     = core.Inverse     // restores the input rows of the earlier layer with the same rulebook name
)

// The layouts of weights.
const (
	TapsInOut = core.TapsInOut // [k..., Cin, Cout]: mmcv, mx_driving
	OutTapsIn = core.OutTapsIn // [Cout, k..., Cin]: spconv 2
	TapsOutIn = core.TapsOutIn // [k..., Cout, Cin]: some spconv checkpoints
)

// The ways in which [Runner.Merge] makes one row of several.
const (
	Sum   = core.Sum
	Mean  = core.Mean
	First = core.First
)

// Runner owns the threads and scratch memory on which tensors are computed. It and its tensors
// serve one goroutine at a time.
type Runner struct{ *core.Runner }

// NewRunner returns a runner with the given number of threads, or all cores for zero. Close it after use.
func NewRunner(threads int) (*Runner, error) {
	device, err := cpu.New(threads)
	if err != nil {
		return nil, err
	}
	runner, err := core.NewRunner(device)
	return &Runner{runner}, err
}
