package std

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func attentionOps() []ops.Def {
	return []ops.Def{
		// Softmax never runs below float32, which is all that softmax_precision is used to ask.
		composite("Attention", attention{}).Since(23).Ignoring("softmax_precision"),
		composite("RotaryEmbedding", rotaryEmbedding{}).Since(23),
	}
}

// heads makes [batch,heads,length,size] of input i, if it is [batch,length,heads·size].
func (b builder) heads(in []*graph.Value, i, heads int) (*graph.Value, error) {
	if err := checkRank(in, i, 3, 4); err != nil || in[i].Rank() == 4 {
		return in[i], err
	}
	if heads < 1 {
		return nil, fmt.Errorf("input %d has rank 3, so its number of heads must be given", i)
	}
	return b.transpose(b.reshape(in[i], 0, 0, heads, -1), 0, 2, 1, 3), nil
}

// joinHeads is the reverse of heads, given the input that y is to be like.
func (b builder) joinHeads(y, like *graph.Value) *graph.Value {
	if like.Rank() == 4 {
		return y
	}
	return b.merge(b.transpose(y, 0, 2, 1, 3), 2, 4)
}

// attention is softmax(Q·Kᵀ·scale + mask)·V. Its optional inputs are the mask, past keys,
// past values and each sample's number of keys that are not padding.
type attention struct {
	Causal     bool     `attr:"is_causal"`
	QueryHeads int      `attr:"q_num_heads"`
	KeyHeads   int      `attr:"kv_num_heads"`
	Scale      *float32 `attr:"scale"`
	Softcap    float32  `attr:"softcap"`
	Stage      int      `attr:"qk_matmul_output_mode,oneof=0|1|2|3"`
}

func (a attention) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 3, 7)
	if err != nil {
		return err
	}
	q, errQ := b.heads(in, 0, a.QueryHeads)
	k, errK := b.heads(in, 1, a.KeyHeads)
	v, errV := b.heads(in, 2, a.KeyHeads)
	if err := cmp.Or(errQ, errK, errV); err != nil {
		return err
	}
	past := b.ints(0)
	if (in[4] == nil) != (in[5] == nil) {
		return errors.New("past_key and past_value must be given together")
	} else if in[4] != nil {
		past, k, v = b.extents(in[4], 2, 3), b.concat(2, in[4], k), b.concat(2, in[5], v)
	}
	scale := b.binary(Pow, b.cast(b.pick(b.Add(Shape{}, q), 0, 3), arithmeticType(q)), b.number(-0.5, q))
	if a.Scale != nil {
		scale = b.number(float64(*a.Scale), q)
	}
	scores := b.binary(Mul, b.Add(MatMul{}, q, b.transpose(b.shareHeads(k, q), 0, 1, 3, 2)), scale)
	capped := scores
	if limit := float64(a.Softcap); limit > 0 {
		capped = b.scaled(b.unary(Tanh, b.scaled(scores, 1/limit)), limit)
	}
	masked := b.mask(capped, in[3])
	if a.Causal {
		masked = b.mask(masked, b.binary(LessOrEqual, b.diagonals(scores, 2, 3), past))
	}
	if in[6] != nil {
		masked = b.mask(masked, b.binary(Less, b.coordinates(scores, 3), b.along(in[6], 0, 4)))
	}
	weights := b.Add(Softmax{-1}, masked)
	y := b.joinHeads(b.Add(MatMul{}, weights, b.shareHeads(v, q)), in[0])
	return b.result(y, k, v, []*graph.Value{scores, capped, masked, weights}[a.Stage])
}

// shareHeads repeats each head of x for the group of q's heads that shares it.
func (b builder) shareHeads(x, q *graph.Value) *graph.Value {
	if x.Dim(1) == q.Dim(1) || x.Dim(1).Is(1) {
		return x
	}
	group := b.binary(Div, b.extents(q, 1, 2), b.extents(x, 1, 2))
	return b.Add(Gather{1}, x, b.binary(Div, b.coordinates(q, 1), group))
}

// mask rules scores out where a mask of booleans is false, or adds one of numbers.
// Keys beyond a short mask are ruled out too.
func (b builder) mask(scores, mask *graph.Value) *graph.Value {
	if mask == nil {
		return scores
	}
	never := b.number(math.Inf(-1), scores)
	if mask.Type == tensor.Bool {
		mask = b.Add(Where{}, mask, b.number(0, scores), never)
	}
	if mask.Rank() > 0 && !mask.Dim(-1).Is(1) && mask.Dim(-1) != scores.Dim(-1) {
		missing := b.binary(Sub, b.extents(scores, 3, 4), b.extents(mask, -1, tensor.MaxRank))
		mask = b.Add(Pad{}, mask, b.concat(0, b.ints(0), missing), never, b.ints(-1))
	}
	return b.plus(scores, mask)
}

// rotaryEmbedding turns pairs of features by angles whose cosines and sines are given.
type rotaryEmbedding struct {
	Interleaved bool `attr:"interleaved"`
	Heads       int  `attr:"num_heads"`
	Rotated     int  `attr:"rotary_embedding_dim"`
}

func (r rotaryEmbedding) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, 3, 4)
	if err != nil {
		return err
	}
	x, err := b.heads(in, 0, r.Heads)
	if err != nil {
		return err
	}
	table := func(cache *graph.Value) *graph.Value {
		if in[3] != nil {
			cache = b.Add(Gather{}, cache, in[3])
		}
		return b.unsqueeze(cache, 1, 4)
	}
	cos, sin, end := table(in[1]), table(in[2]), cmp.Or(r.Rotated, math.MaxInt)
	pairs := b.transpose(b.reshape(b.slice(x, 3, 0, end, 1), 0, 0, 0, 2, -1), 0, 1, 2, 4, 3)
	if r.Interleaved {
		pairs = b.reshape(b.slice(x, 3, 0, end, 1), 0, 0, 0, -1, 2)
	}
	first, second := b.slice(pairs, 4, 0, 1, 1), b.slice(pairs, 4, 1, 2, 1)
	first, second = b.binary(Sub, b.binary(Mul, first, cos), b.binary(Mul, second, sin)), b.plus(b.binary(Mul, first, sin), b.binary(Mul, second, cos))
	axis := 3
	if r.Interleaved {
		axis = 4
	}
	y := b.merge(b.concat(axis, first, second), 3, 5)
	if r.Rotated != 0 {
		y = b.concat(3, y, b.slice(x, 3, end, math.MaxInt, 1))
	}
	return b.result(b.joinHeads(y, in[0]))
}
