package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

// dnn is cuDNN. Its handle is made on first use, and serves one thread at a time.
type dnn struct {
	driver *driver
	lib    *library

	mu     sync.Mutex
	handle uintptr
}

var dnnTypes = map[tensor.Type]int{tensor.Float32: dnnFloat32, tensor.Float16: dnnFloat16, tensor.BFloat16: dnnBFloat16}

// The identifiers of a convolution's tensors. Those between its operations follow.
const (
	idIn = iota + 1
	idWeights
	idBias
	idResidual
	idOut
)

// operations is the graph of a [gpu.Convolution], which its engines share.
type operations struct {
	descriptors
	dnn   *dnn
	users int
}

func (n *dnn) routines(p gpu.Convolution) ([]gpu.Routine, error) {
	if p.OutType != p.Type {
		return nil, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.handle == 0 {
		if err := n.lib.call("cudnnCreate", &n.handle); err != nil {
			return nil, fmt.Errorf("%w: check that cuDNN was built for this release of CUDA", err)
		}
	}
	o := &operations{descriptors: descriptors{calls: calls{library: n.lib}}, dnn: n}
	graph := o.describe(p)
	var routines []gpu.Routine
	for _, mode := range []int{dnnQuickHeuristics, dnnFallbackEngines} {
		if len(routines) == 0 && o.err == nil {
			routines = o.engines(graph, mode, p)
		}
		if statusOf(o.err)/1000 == dnnNotSupported/1000 {
			o.err, routines = nil, nil
			if graph == 0 {
				break
			}
		}
	}
	if o.users = len(routines); o.err != nil || o.users == 0 {
		return nil, errors.Join(o.err, o.close())
	}
	return routines, nil
}

// describe returns the operation graph, or 0 if it cannot be made.
func (o *operations) describe(p gpu.Convolution) uintptr {
	channelsLast := func(id, batch, channels int, size [2]int) uintptr {
		typ := dnnTypes[p.Type]
		if id > idOut {
			typ = dnnFloat32
		}
		return o.make(kindTensor, enum(tensorType, typeData, typ), integers(tensorID, id), integers(tensorAlignment, 16),
			integers(tensorShape, batch, channels, size[0], size[1]), integers(tensorStrides, size[0]*size[1]*channels, 1, size[1]*channels, channels),
			attribute{tensorVirtual, typeBool, []bool{id > idOut}})
	}
	var epilogue []attribute // the other operand of each addition, or none for ReLU
	if p.Residual {
		epilogue = append(epilogue, links(applyOther, channelsLast(idResidual, p.Batch, p.Filters, p.Out)))
	}
	if p.Bias {
		epilogue = append(epilogue, links(applyOther, channelsLast(idBias, 1, p.Filters, [2]int{1, 1})))
	}
	if p.Relu {
		epilogue = append(epilogue, attribute{})
	}
	result := channelsLast(idOut+len(epilogue), p.Batch, p.Filters, p.Out)
	convolution := o.make(kindConvolution, enum(convolutionType, typeData, dnnFloat32), enum(convolutionMode, typeConvolutionMode, dnnCorrelation),
		integers(convolutionRank, 2), integers(convolutionDilations, p.Dilation[:]...), integers(convolutionStrides, p.Stride[:]...),
		integers(convolutionPadBefore, p.PadBefore[:]...), integers(convolutionPadAfter, p.PadAfter[:]...))
	list := []uintptr{o.make(kindForward, links(forwardIn, channelsLast(idIn, p.Batch, p.Channels, p.In)),
		links(forwardWeights, channelsLast(idWeights, p.Filters, p.Channels/p.Groups, p.Kernel)), links(forwardOut, result),
		links(forwardConvolution, convolution), attribute{forwardAlpha, typeFloat, []float32{1}}, attribute{forwardBeta, typeFloat, []float32{0}})}
	for i, other := range epilogue {
		next := channelsLast(idOut+len(epilogue)-1-i, p.Batch, p.Filters, p.Out)
		function := []attribute{enum(pointwiseMode, typePointwiseMode, dnnRelu), enum(pointwiseType, typeData, dnnFloat32), enum(pointwiseNaN, typeNaNMode, dnnPropagateNaN)}
		operands := []attribute{links(applyIn, result), links(applyOut, next)}
		if other.values != nil {
			function, operands = []attribute{enum(pointwiseMode, typePointwiseMode, dnnAdd), function[1]}, append(operands, other)
		}
		list, result = append(list, o.make(kindApply, append([]attribute{links(applyPointwise, o.make(kindPointwise, function...))}, operands...)...)), next
	}
	graph := o.make(kindGraph, links(graphOperations, list...), attribute{graphHandle, typeHandle, []uintptr{o.dnn.handle}})
	if o.err != nil {
		return 0
	}
	return graph
}

// engines lists what a mode of heuristics suggests, less whatever is not repeatable,
// computes below the problem's precision, or would have to be compiled at every start.
func (o *operations) engines(graph uintptr, mode int, p gpu.Convolution) []gpu.Routine {
	banned := []int32{noteNotRepeatable, noteNarrowsInputs, noteNarrowSums, noteFFT}
	switch {
	case p.Type != tensor.Float32:
		banned = append(banned, noteWinograd)
	case !p.TF32:
		banned = append(banned, noteTensorCore)
	}
	heuristics := o.make(kindHeuristics, links(heuristicsGraph, graph), enum(heuristicsMode, typeHeuristicsMode, mode))
	var count int
	o.do("cudnnBackendGetAttribute", heuristics, heuristicsResults, typeDescriptor, 0, &count, nil)
	if count == 0 {
		return nil
	}
	configs := make([]uintptr, count)
	for i := range configs {
		configs[i] = o.blank(kindConfig)
	}
	var routines []gpu.Routine
	for rank, config := range get(&o.descriptors, heuristics, heuristicsResults, typeDescriptor, configs...) {
		engine, index, room := o.blank(kindEngine), []int{0}, make([]int32, 32)
		get(&o.descriptors, config, configEngine, typeDescriptor, engine)
		get(&o.descriptors, engine, engineIndex, typeInt64, index...)
		notes := get(&o.descriptors, engine, engineNumerics, typeNumericalNote, room...)
		if slices.ContainsFunc(notes, func(note int32) bool { return slices.Contains(banned, note) }) ||
			slices.Contains(get(&o.descriptors, engine, engineBehaviour, typeBehaviourNote, room...), noteCompilesAtStart) {
			continue
		}
		routines = append(routines, &convolution{operations: o, config: config, name: fmt.Sprintf("cuDNN engine %d, choice %d.%d", index[0], mode, rank)})
	}
	return routines
}

func (n *dnn) close() error {
	if n.handle == 0 {
		return nil
	}
	return n.lib.call("cudnnDestroy", n.handle)
}

// convolution is a [gpu.Routine].
type convolution struct {
	*operations
	name         string
	config, plan uintptr
}

func (c *convolution) Name() string { return c.name }

// locked runs work with the handle, and with descriptors whose failure it returns.
func (c *convolution) locked(work func(d *descriptors)) error {
	c.dnn.mu.Lock()
	defer c.dnn.mu.Unlock()
	return c.dnn.driver.within(func() error {
		d := &descriptors{calls: calls{library: c.library}}
		work(d)
		return errors.Join(d.err, d.close())
	})
}

func (c *convolution) Prepare() (int, error) {
	workspace := []int{0}
	err := c.locked(func(d *descriptors) {
		if c.plan == 0 {
			plan := d.make(kindPlan, attribute{planHandle, typeHandle, []uintptr{c.dnn.handle}}, links(planConfig, c.config))
			if d.err == nil {
				c.plan, d.made = plan, nil
			}
		}
		get(d, c.plan, planWorkspace, typeInt64, workspace...)
	})
	return workspace[0], err
}

func (c *convolution) Run(lane gpu.Lane, on gpu.Operands) error {
	var ids []int
	var pointers []gpu.Pointer
	for id, p := range []gpu.Pointer{idIn: on.In, idWeights: on.Weights, idBias: on.Bias, idResidual: on.Residual, idOut: on.Out} {
		if p != 0 {
			ids, pointers = append(ids, id), append(pointers, p)
		}
	}
	return c.locked(func(d *descriptors) {
		pack := d.make(kindPack, integers(packIDs, ids...), attribute{packPointers, typePointer, pointers},
			attribute{packWorkspace, typePointer, []gpu.Pointer{on.Workspace}})
		d.do("cudnnSetStream", c.dnn.handle, lane.Handle())
		d.do("cudnnBackendExecute", c.dnn.handle, c.plan, pack)
		d.do("cudnnSetStream", c.dnn.handle, nil) // the lane may be closed before the handle's next use
	})
}

func (c *convolution) Close() error {
	return c.locked(func(d *descriptors) {
		if c.users--; c.users == 0 {
			d.made, c.made = c.made, nil
		}
		if c.plan != 0 {
			d.made = append(d.made, c.plan)
		}
	})
}
