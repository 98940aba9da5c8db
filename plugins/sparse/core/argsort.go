package core

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Argsort gives the positions of int64 keys [n] in ascending order, equal ones as they came.
type Argsort struct{}

// Infer implements [ops.Op].
func (Argsort) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	keys := c.Input(0, tensor.Int64, "[_]")
	count, _ := keys.Dim(0).Int()
	c.Require(count <= math.MaxInt32, "it has more keys than an int32 can number")
	c.Like(0, keys)
	return c.Err()
}

// Reference implements [ops.Op].
func (Argsort) Reference(c *ops.Call) error {
	keys, order := ops.Input[int64](c, 0), ops.Output[int64](c, 0)
	for i := range order {
		order[i] = int64(i)
	}
	slices.SortStableFunc(order, func(a, b int64) int { return cmp.Compare(keys[a], keys[b]) })
	return nil
}

// CPU implements [cpu.Operator].
func (Argsort) CPU(*cpu.Build) (ops.Kernel, error) { return ops.KernelFunc(argsort), nil }

func argsort(c *ops.Call) error {
	keys := ops.Input[int64](c, 0)
	if len(keys) == 0 {
		return nil
	}
	least, entries := slices.Min(keys), ops.Scratch[entry](c, len(keys))
	var used uint64
	for i, key := range keys {
		entries[i] = entry{key: uint64(key - least), row: int32(i)}
		used |= entries[i].key
	}
	entries, err := radixSort(c, entries, split(c, len(keys)), bits.Len64(used))
	order := ops.Output[int64](c, 0)
	for i, e := range entries {
		order[i] = int64(e.row)
	}
	return err
}
