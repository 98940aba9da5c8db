package core

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// scheduleRows is the number of rows that are sorted together. It is the most threads that a block can have.
const scheduleRows = 1024

// schedule reorders the columns of a table [K, M], so that neighbouring output rows use the same
// taps and a GPU can skip the others. It gives [K+2, M], as gpu.GatheringLayer reads it.
type schedule struct{}

func (schedule) String() string { return "SparseSchedule" }

func (schedule) Infer(c *ops.Check) error {
	table := c.Input(0, tensor.Int32, "[_,_]")
	c.Output(0, tensor.Int32, table.Dim(0).Add(graph.Fixed(2)), table.Dim(1))
	return c.Err()
}

func (schedule) Reference(c *ops.Call) error {
	table, sorted, taps, rows := ops.Input[int32](c, 0), ops.Output[int32](c, 0), c.In(0).Dim(0), c.In(0).Dim(1)
	masks, order := make([]uint32, rows), rowOf(sorted, rows, taps)
	for i, source := range table {
		masks[i%rows] |= uint32(oneIf(source >= 0)) << (i / rows % 32)
		order[i%rows] = int32(i % rows)
	}
	for chunk := range slices.Chunk(order, scheduleRows) {
		slices.SortStableFunc(chunk, func(a, b int32) int { return cmp.Compare(masks[a], masks[b]) })
	}
	for column, row := range order {
		for tap := range taps {
			sorted[tap*rows+column] = table[tap*rows+int(row)]
		}
		sorted[(taps+1)*rows+column] = int32(masks[row])
	}
	return nil
}

// scheduledConv is [Conv] with the result of [schedule] in place of the map and its sites.
type scheduledConv struct {
	Layout      Layout
	Calibration *ops.Quantization
}

const convSchedule = convBias + 1

func (scheduledConv) String() string   { return "SparseConv" }
func (scheduledConv) ChannelAxis() int { return 1 }

func (v scheduledConv) Infer(c *ops.Check) error {
	_, _, filters := Split(v.Layout, c.In(convWeights).Shape)
	c.Output(0, tensor.Float32, c.Input(convSchedule, tensor.Int32, "[_,_]").Dim(1), filters)
	return c.Err()
}

func (v scheduledConv) Reference(c *ops.Call) error {
	sorted, taps, rows := ops.Input[int32](c, convSchedule), c.In(convSchedule).Dim(0)-2, c.In(convSchedule).Dim(1)
	table := make([]int32, taps*rows)
	for i := range table {
		table[i/rows*rows+int(sorted[taps*rows+i%rows])] = sorted[i]
	}
	features := c.In(convFeatures)
	m, err := ops.Evaluate(FromTable{}, 3, tensor.Of(table, taps, rows), features)
	if err != nil {
		return err
	}
	y, err := ops.Evaluate(Conv{Layout: v.Layout}, 1, features, c.In(convWeights), c.In(convBias), m[0], m[1], features, m[2])
	if err == nil {
		tensor.Copy(c.Out(0), y[0])
	}
	return err
}
