package a64

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/mmcloughlin/avo/reg"
)

// usable has a bit for each register that a function may change. Of the general ones, R18 is the
// platform's, R27 the assembler's, R28 holds the goroutine, R29 the frame and R30 the return address.
var usable = map[reg.Kind]uint32{reg.KindGP: (1<<27 - 1) &^ (1 << 18), reg.KindVector: 1<<32 - 1}

// value is what a virtual register holds from some writes to the reads that they reach. Each
// operand starts as a value of its own, and those that meet are merged.
type value struct {
	Operand
	merged         *value
	clashes, twins []*value // alive at the same time; copied from or to
	number         int      // of the real register, or -1
}

func (v *value) root() *value {
	for v.merged != nil {
		v = v.merged
	}
	return v
}

func (v *value) merge(other *value) {
	if v, other = v.root(), other.root(); v != other {
		v.merged = other
	}
}

// allocate returns a real register for each operand of each instruction. Nothing is spilled.
func allocate(code []instruction) ([][]int, error) {
	values := make([][]*value, len(code))
	for at, i := range code {
		for _, operand := range i.operands {
			values[at] = append(values[at], &value{Operand: operand, number: -1})
		}
	}
	for at, alive := range liveness(code, values) {
		var source *value
		if code[at].copies {
			source = values[at][0].root()
			copied := values[at][1].root()
			source.twins, copied.twins = append(source.twins, copied), append(copied.twins, source)
		}
		for _, written := range values[at] {
			for _, other := range alive {
				if v, other := written.root(), other.root(); written.writes && other != source && other.Kind() == v.Kind() {
					v.clashes, other.clashes = append(v.clashes, other), append(other.clashes, v)
				}
			}
		}
	}
	numbers := make([][]int, len(code))
	for at := range code {
		for _, v := range values[at] {
			if v = v.root(); v.number < 0 && !v.choose() {
				return nil, errors.New("too many registers are alive at " + code[at].text)
			}
			numbers[at] = append(numbers[at], v.number)
		}
	}
	return numbers, nil
}

// choose takes a free register, a twin's if it can, and reports whether there was one.
func (v *value) choose() bool {
	free := usable[v.Kind()]
	for _, other := range v.clashes {
		if other.number >= 0 {
			free &^= 1 << other.number
		}
	}
	v.number = bits.TrailingZeros32(free)
	if i := slices.IndexFunc(v.twins, func(t *value) bool { return t.number >= 0 && free>>t.number&1 != 0 }); i >= 0 {
		v.number = v.twins[i].number
	}
	return free != 0
}

// liveness follows each read back to the writes that reach it, merges them, and returns the
// values that are alive after each instruction.
func liveness(code []instruction, values [][]*value) []map[reg.ID]*value {
	before, alive := predecessors(code), make([]map[reg.ID]*value, len(code))
	for at := range alive {
		alive[at] = map[reg.ID]*value{}
	}
	var follow func(v *value, from int)
	follow = func(v *value, from int) {
		for _, at := range before[from] {
			if met := alive[at][v.ID()]; met != nil {
				v.merge(met)
				continue
			}
			alive[at][v.ID()] = v
			if i := slices.IndexFunc(values[at], func(w *value) bool { return w.ID() == v.ID() && w.writes }); i >= 0 {
				values[at][i].merge(v)
			} else {
				follow(v, at)
			}
		}
	}
	for at := range code {
		for _, v := range values[at] {
			if v.reads {
				follow(v, at)
			}
		}
	}
	return alive
}

// predecessors lists, for each instruction, those that can run just before it.
func predecessors(code []instruction) [][]int {
	labels, before := map[string]int{}, make([][]int, len(code))
	for at, i := range code {
		labels[i.label] = at
	}
	for at, i := range code {
		if i.target != "" {
			before[labels[i.target]] = append(before[labels[i.target]], at)
		}
		if !i.leaves {
			before[at+1] = append(before[at+1], at)
		}
	}
	return before
}
