package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Kind says where a step runs.
type Kind int

// The kinds.
const (
	OnHost   Kind = iota
	OnRemote      // a kernel that records its work, or a view of remote memory
	Transfer      // a copy of a dense tensor from one side to the other
	Extents       // writes its Terms to a host tensor, in place of the model's shape arithmetic
)

// site is the side that a tensor is on, and the type in which it is stored there.
type site struct {
	remote bool
	stored tensor.Type
}

func (t *Tensor) site() site { return site{t.Buffer != nil && t.Buffer.Remote, t.Type} }

// storing is the type in which a view of t holds v.
func (t *Tensor) storing(v *graph.Value) tensor.Type {
	if t.Type != t.Logical {
		return t.Type
	}
	return v.Type
}

// storeAs changes the type of a tensor that has its buffer to itself.
func (t *Tensor) storeAs(typ tensor.Type) {
	t.Type, t.Buffer.Size = typ, t.Buffer.Size/t.Type.Size()*typ.Size()
}

// edge is the site of a graph's input or output.
func (b *builder) edge(v *graph.Value) site { return site{b.Remote != nil, v.Type} }

// firstSite is where v is made.
func (b *builder) firstSite(v *graph.Value) site {
	if forms := b.forms[v]; len(forms) > 0 {
		return forms[0].site()
	}
	return site{v.Const != nil && b.Remote != nil, v.Type}
}

// siteOn is how v first lies on one side, or would once brought there.
func (b *builder) siteOn(v *graph.Value, remote bool) site {
	if i := slices.IndexFunc(b.forms[v], func(t *Tensor) bool { return t.site().remote == remote }); i >= 0 && v.Const == nil {
		return b.forms[v][i].site()
	}
	return site{remote, v.Type}
}

func (s *Step) siteOf(operand *ops.Operand) site {
	if s.Kind == OnRemote && !operand.OnHost {
		return site{true, operand.Storage}
	}
	return site{stored: operand.Type}
}

func (b *builder) hostPrecision() accel.Precision {
	if b.Remote != nil {
		return accel.Native
	}
	return b.Precision
}

// madeOfExtents reports whether the values' contents follow from symbols alone.
func madeOfExtents(values ...*graph.Value) bool {
	return !slices.ContainsFunc(values, func(v *graph.Value) bool {
		return v == nil || v.Dims == nil || slices.Contains(v.Dims, graph.Unknown)
	})
}

// Limits on a remote step's tensors: up to the first they are not worth an upload, and the second is what 32 bits index.
const (
	hostElements   = 64
	remoteElements = 1<<31 - 1
)

// staysOnHost reports that n is more shape arithmetic.
func (b *builder) staysOnHost(n *graph.Node) bool {
	remote := func(v *graph.Value) bool { return v != nil && v.Const == nil && b.firstSite(v).remote }
	large := func(v *graph.Value) bool {
		return v != nil && (!v.Static() || v.Shape.Ints(0).Size() > hostElements)
	}
	return !slices.ContainsFunc(n.Inputs, remote) && !slices.ContainsFunc(n.Inputs, large) && !slices.ContainsFunc(n.Outputs, large)
}

// remoteKernel gives step the remote device's kernel for n, if it has one.
func (b *builder) remoteKernel(n *graph.Node, windows []tensor.Window, step *Step, copying *layoutChange) (*ops.Build, error) {
	if copying == nil && b.staysOnHost(n) {
		return nil, nil
	}
	build := ops.NewBuild(n, windows, b.Precision)
	operands := slices.Concat(build.AllInputs(), build.Outputs)
	for _, operand := range operands {
		if operand == nil {
			continue
		}
		if operand.Shape.Ints(1).Size() > remoteElements {
			return nil, fmt.Errorf("%q is %v, above the limit of %d elements on %s", operand.Name, operand.Value, remoteElements, b.Remote.Name())
		}
		operand.Placement = ops.Placement{Stored: b.siteOn(operand.Value, true).stored, Storage: operand.Type, Precise: b.precise[operand.Value]}
	}
	kernel, err := choose(b.Remote, build)
	if b.Keep(build.Buffers...); kernel == nil || err != nil {
		return nil, err
	}
	if copying != nil {
		build.In(0).Storage, build.Out(0).Storage = copying.from.stored, copying.to.stored
	}
	step.Kind, step.Kernel, step.Fast = OnRemote, kernel, true
	for _, operand := range operands {
		step.padded = append(step.padded, operand != nil && operand.Padded)
	}
	return build, nil
}

// bring sees to it that v is on one side in some form, unless it is a constant.
func (b *builder) bring(v *graph.Value, remote bool) error {
	if b.Remote == nil || v.Const != nil {
		return nil
	}
	if b.forms[v] == nil && madeOfExtents(v) {
		step := b.move("Extents", Extents, v, nil, false)
		step.Inputs, step.dims = nil, v.Dims
	}
	if b.forms[v] == nil {
		return errors.New("nothing produces it")
	}
	if slices.ContainsFunc(b.forms[v], func(t *Tensor) bool { return t.site().remote == remote }) {
		return nil
	}
	source, err := b.read(v, ops.Layout{}, site{!remote, v.Type})
	if err != nil {
		return err
	}
	name := "Download"
	if remote {
		name = "Upload"
	}
	b.move(name, Transfer, v, source, remote).Kernel = ops.KernelFunc(func(c *ops.Call) error {
		return cmp.Or(c.Stream().(accel.Queue).Copy(c.Out(0).Extent(), c.In(0).Extent()), c.Stream().Sync())
	})
	return nil
}

// move adds a step of the planner's own that gives v a dense form on one side.
func (b *builder) move(name string, kind Kind, v *graph.Value, source *Tensor, remote bool) *Step {
	step := newStep(&graph.Node{Name: v.Name, OpType: name, Op: ops.Copy{}, Inputs: []*graph.Value{v}, Outputs: []*graph.Value{v}})
	if v.Producer != nil {
		step.Sources = v.Producer.Origins()
	}
	out := b.allocate(v, nil, site{remote, v.Type})
	out.layouts = []ops.Layout{{}}
	step.Kind, step.Fast, step.Inputs[0], step.Outputs[0] = kind, true, source, out
	b.append(step)
	return step
}

// remoteConstant uploads a constant in the layout and type that its reader wants.
func (b *builder) remoteConstant(v *graph.Value, layout ops.Layout, stored tensor.Type) (*Tensor, error) {
	from, w := v.Const, tensor.Ordered(v.Const.Shape(), layout.Order)
	switch lies := from.Window(); {
	case layout.Fits(lies) && lies.Span() <= from.Size() && !lies.Reversed():
		w = tensor.Strided(from.Shape(), lies.Strides(), 0)
		from = from.View(tensor.Strided([]int{w.Span()}, []int{1}, lies.Offset()))
	case layout.Order != nil:
		from = from.View(lies.Transpose(layout.Order))
	}
	buffer, err := b.Remote.Place(from.To(stored))
	if err != nil {
		return nil, err
	}
	b.Keep(buffer)
	return b.describe(v, &Buffer{Home: InConstant, Remote: true, Size: buffer.Storage().Size(), Storage: buffer.Storage()}, w, stored), nil
}

// Sharing memory makes a step wait for the readers of the tensor before it, and so keeps
// a model's branches from running side by side. That costs most where tensors are small,
// so the smallest have memory of their own, up to unsharedBytes in all. Buffers that grow
// have up to spareSlots of each size for the same reason.
const (
	unsharedBytes   = 256 << 20
	spareSlots      = 8
	remoteAlignment = 256
)

// measureEagerLifetimes sets opens and closes, taking each step to last one unit of time.
func (p *Plan) measureEagerLifetimes() {
	written := map[*Buffer]int{}
	for _, step := range p.Steps {
		now := 1
		for _, t := range step.Inputs {
			if t != nil {
				now = max(now, written[t.Buffer]+1)
			}
		}
		for i, t := range slices.Concat(step.Outputs, step.Inputs) {
			if t == nil || t.Buffer == nil {
				continue
			}
			b := t.Buffer
			if b.closes = max(b.closes, now); i < len(step.Outputs) {
				b.opens, written[b] = min(cmp.Or(b.opens, now), now), max(written[b], now)
			}
		}
	}
}

func (p *Plan) assignRemoteMemory() {
	fixed, growing := p.buffers(true)
	slices.SortStableFunc(fixed, func(a, b *Buffer) int { return cmp.Compare(a.Size, b.Size) })
	unshared := 0
	for len(fixed) > 0 && unshared+fixed[0].Size <= unsharedBytes {
		fixed[0].Offset, unshared, fixed = unshared, unshared+(fixed[0].Size+remoteAlignment-1)&^(remoteAlignment-1), fixed[1:]
	}
	p.RemoteArenaSize = unshared + packArena(fixed, len(p.Steps), remoteAlignment)
	for _, b := range fixed {
		b.Offset += unshared
	}
	if len(growing) > 0 {
		p.measureEagerLifetimes()
	}
	// Only buffers of one size share a slot, so that none grows under work that is already recorded.
	for len(growing) > 0 {
		var alike []*Buffer
		first := growing[0].Tensors[0]
		growing = slices.DeleteFunc(growing, func(b *Buffer) bool {
			t := b.Tensors[0]
			same := t == first || t.Ranked && first.Ranked && t.Type == first.Type && t.Shape.Size() == first.Shape.Size() && t.Shape.Size() != graph.Unknown
			if same {
				alike = append(alike, b)
			}
			return same
		})
		slots := assignSlots(alike, spareSlots)
		for _, b := range alike {
			b.Slot += p.RemoteSlots
		}
		p.RemoteSlots += slots
	}
}
