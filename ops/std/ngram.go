package std

import (
	"encoding/binary"
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func ngramOps() []ops.Def { return []ops.Def{define("TfIdfVectorizer", TfIdfVectorizer{}).Since(9)} }

// TfIdfVectorizer counts how often each n-gram of a pool occurs in each row of integer tokens.
type TfIdfVectorizer struct {
	Mode      string `attr:"mode,required,oneof=TF|IDF|TFIDF"`
	MinLength int    `attr:"min_gram_length,required"`
	MaxLength int    `attr:"max_gram_length,required"`
	MaxSkip   int    `attr:"max_skip_count,required"`
	// Pool lists the 1-grams from Starts[0], the 2-grams from Starts[1], and so on.
	Pool   []int `attr:"pool_int64s,required"`
	Starts []int `attr:"ngram_counts,required"`
	// Columns gives each n-gram's place in the output, and Weights its factor.
	Columns []int     `attr:"ngram_indexes,required"`
	Weights []float32 `attr:"weights"`
}

// grams returns the part of the pool that holds the n-grams of a length.
func (v TfIdfVectorizer) grams(length int) []int {
	if length == len(v.Starts) {
		return v.Pool[v.Starts[length-1]:]
	}
	return v.Pool[v.Starts[length-1]:v.Starts[length]]
}

// Infer implements [ops.Op].
func (v TfIdfVectorizer) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	tokens := c.Input(0, tensor.Indices, "[...,_]")
	c.Require(tokens.Rank() <= 2, "the tokens must have one or two axes")
	c.Require(v.MinLength >= 1 && v.MinLength <= v.MaxLength && v.MaxSkip >= 0, "the lengths must be positive and in order, and the skip not negative")
	if !c.Require(len(v.Starts) > 0 && slices.IsSorted(v.Starts) && v.Starts[0] >= 0 && slices.Max(v.Starts) <= len(v.Pool),
		"ngram_counts must be ascending places in the pool") {
		return c.Err()
	}
	count := 0
	for length := 1; length <= len(v.Starts); length++ {
		c.Require(len(v.grams(length))%length == 0, "the pool ends in the middle of an n-gram")
		count += len(v.grams(length)) / length
	}
	if !c.Require(count > 0 && count == len(v.Columns) && slices.Min(v.Columns) >= 0, "ngram_indexes must give a column for each n-gram") {
		return c.Err()
	}
	shape, width := c.CloneShape(tokens.Shape), slices.Max(v.Columns)+1
	c.Require(v.Weights == nil || len(v.Weights) == count, "there must be a weight for each n-gram")
	shape[len(shape)-1] = graph.Fixed(width)
	c.Output(0, tensor.Float32, shape...)
	return c.Err()
}

// gramFinder numbers the pool's n-grams by their bytes.
type gramFinder struct {
	numbers map[string]int
	gram    []byte
}

// Reference implements [ops.Op].
func (v TfIdfVectorizer) Reference(c *ops.Call) error {
	f := ops.State[gramFinder](c)
	if f.numbers == nil {
		f.numbers = map[string]int{}
		for length, number := 1, 0; length <= len(v.Starts); length++ {
			for gram := range slices.Chunk(v.grams(length), length) {
				f.numbers[string(tensor.Cast[byte](gram))], number = number, number+1
			}
		}
	}
	tokens, out := c.Ints(0), ops.Output[float32](c, 0)
	length, width := c.In(0).Dim(-1), c.Out(0).Dim(-1)
	clear(out)
	for i := range tokens {
		row := tokens[i : (i/length+1)*length]
		for skip := range min(v.MaxSkip, length) + 1 {
			f.gram = f.gram[:0]
			for n := 1; n <= min(v.MaxLength, len(v.Starts)) && (n-1)*(skip+1) < len(row); n++ {
				f.gram = binary.NativeEndian.AppendUint64(f.gram, uint64(row[(n-1)*(skip+1)]))
				if number, ok := f.numbers[string(f.gram)]; ok && n >= v.MinLength && (n > 1 || skip == 0) {
					v.count(out[i/length*width:], number)
				}
			}
		}
	}
	return nil
}

// count notes one occurrence of an n-gram in a row of the output.
func (v TfIdfVectorizer) count(row []float32, number int) {
	weight := float32(1)
	if v.Mode != "TF" && v.Weights != nil {
		weight = v.Weights[number]
	}
	if v.Mode == "IDF" {
		row[v.Columns[number]] = 0
	}
	row[v.Columns[number]] += weight
}
