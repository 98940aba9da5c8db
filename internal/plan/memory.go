package plan

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// assignMemory lets buffers whose lifetimes do not overlap share memory.
func (p *Plan) assignMemory() {
	p.measureLifetimes()
	for i, step := range p.Steps {
		step.overwriteInput(i)
	}
	fixed, growing := p.buffers(false)
	for _, b := range fixed {
		b.spreadRows()
	}
	p.ArenaSize, p.Slots = packArena(fixed, len(p.Steps), tensor.Alignment), assignSlots(growing, 0)
	p.assignRemoteMemory()
}

// buffers lists those in the arena and those in slots, on one side.
func (p *Plan) buffers(remote bool) (fixed, growing []*Buffer) {
	for _, t := range p.Tensors {
		switch b := t.Buffer; {
		case b == nil || b.Tensors[0] != t || b.Remote != remote:
		case b.Home == InArena:
			fixed = append(fixed, b)
		case b.Home == InSlot:
			growing = append(growing, b)
		}
	}
	return fixed, growing
}

func (p *Plan) measureLifetimes() {
	for _, t := range p.Tensors {
		if t.Buffer != nil {
			t.Buffer.first, t.Buffer.last = len(p.Steps), 0
		}
	}
	touch := func(tensors []*Tensor, at int) {
		for _, t := range tensors {
			if t != nil && t.Buffer != nil {
				t.Buffer.first, t.Buffer.last = min(t.Buffer.first, at), max(t.Buffer.last, at)
			}
		}
	}
	for i, step := range p.Steps {
		touch(step.Inputs, i)
		touch(step.Outputs, i)
	}
	touch(p.Outputs, len(p.Steps))
}

// overwriteInput puts output 0 in the place of an input that dies at this step.
func (s *Step) overwriteInput(at int) {
	out := s.Outputs[0]
	if out == nil || out.Buffer.first != at || out.Buffer.Tensors[0] != out {
		return
	}
	safe := func(i int) bool {
		in := s.Inputs[i]
		return s.overwritable[i] && in.Type.Size() == out.Type.Size() && slices.Equal(in.Shape, out.Shape) &&
			in.Window.Offset() == 0 && in.Window.Dense(out.Order)
	}
	for i, in := range s.Inputs {
		if in == nil || in.Buffer == nil || in.Buffer.last != at || !safe(i) {
			continue
		}
		usable := in.Buffer.Home == out.Buffer.Home && (in.Buffer.Home == InArena || in.Buffer.Home == InSlot)
		for j, other := range s.Inputs {
			usable = usable && (other == nil || other.Buffer != in.Buffer || safe(j))
		}
		if usable {
			in.Buffer.absorb(out.Buffer, 0)
			return
		}
	}
}

// Rows whose length is a multiple of crowdedRow fall on a few sets of the cache, and evict each other.
const crowdedRow = 1024 // bytes

// spreadRows leaves a cache line after each such row, if b is one matrix for all who touch it.
func (b *Buffer) spreadRows() {
	first := b.Tensors[0]
	if !first.fillsBuffer() || first.Window.Rank() < 2 {
		return
	}
	shape, order := first.Window.Shape(), first.Window.Order()
	last := order[len(order)-1]
	if row := shape[last] * first.Type.Size(); row%crowdedRow != 0 || row >= b.Size {
		return
	}
	padded := slices.Clone(shape)
	padded[last] += tensor.Alignment / first.Type.Size()
	whole := tensor.Ordered(padded, order)
	w := whole.Slice(last, 0, shape[last], 1)
	misfit := func(layout ops.Layout) bool { return layout.Slack != ops.Pitched || !layout.Fits(&w) }
	for _, t := range b.Tensors {
		if t.Late || t.Window != first.Window || slices.ContainsFunc(t.layouts, misfit) {
			return
		}
	}
	for _, t := range b.Tensors {
		t.Window = w
	}
	b.Size = whole.Size() * first.Type.Size()
}

// stepsPerPeriod coarsens time, so that a buffer is compared only with its contemporaries.
const stepsPerPeriod = 32

// packArena places the largest buffers first, each in the lowest gap that is free
// throughout its life, and returns the bytes that all of them need.
func packArena(buffers []*Buffer, steps, alignment int) (size int) {
	slices.SortStableFunc(buffers, func(a, b *Buffer) int { return cmp.Compare(b.Size, a.Size) })
	end := func(b *Buffer) int { return (b.Offset + b.Size + alignment - 1) &^ (alignment - 1) }
	periods := make([][]*Buffer, steps/stepsPerPeriod+1)
	var rivals []*Buffer
	for _, b := range buffers {
		rivals = rivals[:0]
		for period := b.first / stepsPerPeriod; period <= b.last/stepsPerPeriod; period++ {
			for _, other := range periods[period] {
				if other.first <= b.last && b.first <= other.last && max(other.first, b.first)/stepsPerPeriod == period {
					rivals = append(rivals, other)
				}
			}
			periods[period] = append(periods[period], b)
		}
		slices.SortFunc(rivals, func(a, b *Buffer) int { return cmp.Compare(a.Offset, b.Offset) })
		for _, other := range rivals {
			if b.Offset+b.Size <= other.Offset {
				break
			}
			b.Offset = max(b.Offset, end(other))
		}
		size = max(size, end(b))
	}
	return size
}

// assignSlots gives each growing buffer the slot that was vacated last, which is the
// likeliest to be in cache and of a similar size, and returns the number of slots. Until there
// are spare slots, it passes over one whose tenant could still be at work on another branch.
func assignSlots(buffers []*Buffer, spare int) int {
	slices.SortStableFunc(buffers, func(a, b *Buffer) int { return cmp.Compare(a.first, b.first) })
	var tenants []*Buffer
	for _, b := range buffers {
		b.Slot = len(tenants)
		for slot, old := range tenants {
			vacant := old.last < b.first && (old.closes < b.opens || len(tenants) >= spare)
			if vacant && (b.Slot == len(tenants) || old.last > tenants[b.Slot].last) {
				b.Slot = slot
			}
		}
		if b.Slot == len(tenants) {
			tenants = append(tenants, nil)
		}
		tenants[b.Slot] = b
	}
	return len(tenants)
}
