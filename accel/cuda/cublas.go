package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/tensor"
)

// blas is cuBLASLt. Its handle is made on first use.
type blas struct {
	driver *driver
	lib    *library

	mu     sync.Mutex
	handle uintptr
}

// heuristic is cublasLtMatmulHeuristicResult_t.
type heuristic struct {
	algorithm [8]uint64
	workspace uint64
	status    int32
	_         float32
	_         [4]int32
}

var ltTypes = map[tensor.Type]int{tensor.Float32: ltFloat32, tensor.Float16: ltFloat16, tensor.BFloat16: ltBFloat16}

// product holds the descriptors of a [gpu.Product]. cuBLAS is column-major, so it is
// asked for the transposed result: its A is the weights and its B the input.
type product struct {
	calls
	operation, weights, in, residual, out uintptr
}

func (b *blas) describe(p gpu.Product, bias gpu.Pointer) *product {
	d := &product{calls: calls{library: b.lib}}
	compute, epilogue := ltComputeFloat32, 0
	if p.TF32 {
		compute = ltComputeTF32
	}
	d.do("cublasLtMatmulDescCreate", &d.operation, compute, ltFloat32)
	if p.Relu {
		epilogue |= ltEpilogueRelu
	}
	if p.Bias {
		epilogue |= ltEpilogueBias
		d.set("MatmulDesc", d.operation, ltBiasPointer, &bias)
	}
	d.set("MatmulDesc", d.operation, ltEpilogue, new(uint32(cmp.Or(epilogue, ltEpilogueNone))))
	layout := func(m gpu.Matrix, rows, columns, transpose int) (handle uintptr) {
		if m.Transposed {
			rows, columns = columns, rows
			d.set("MatmulDesc", d.operation, transpose, new(int32(ltTransposed)))
		}
		d.do("cublasLtMatrixLayoutCreate", &handle, ltTypes[m.Type], columns, rows, m.Step)
		d.set("MatrixLayout", handle, ltBatchCount, new(int32(p.Batch)))
		d.set("MatrixLayout", handle, ltBatchStep, new(int64(m.BatchStep)))
		return handle
	}
	d.weights, d.in = layout(p.Weights, p.K, p.N, ltTransposeA), layout(p.In, p.M, p.K, ltTransposeB)
	d.residual, d.out = layout(cmp.Or(p.Residual, p.Out), p.M, p.N, 0), layout(p.Out, p.M, p.N, 0)
	return d
}

func (d *product) set(kind string, descriptor uintptr, attribute int, value any) {
	d.do("cublasLt"+kind+"SetAttribute", descriptor, attribute, value, reflect.TypeOf(value).Elem().Size())
}

func (d *product) destroy(kind string, descriptors ...uintptr) {
	for _, descriptor := range descriptors {
		if descriptor != 0 {
			d.err = errors.Join(d.err, d.call("cublasLt"+kind+"Destroy", descriptor))
		}
	}
}

// close returns the first failure.
func (d *product) close() error {
	d.destroy("MatmulDesc", d.operation)
	d.destroy("MatrixLayout", d.weights, d.in, d.residual, d.out)
	return d.err
}

func (b *blas) routines(p gpu.Product) ([]gpu.Routine, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.handle == 0 {
		if err := b.lib.call("cublasLtCreate", &b.handle); err != nil {
			return nil, err
		}
	}
	const workspace, candidates = 32 << 20, 12
	var preference uintptr
	var count int32
	results := make([]heuristic, candidates)
	d := b.describe(p, gpu.Pointer(p.Alignment)) // only the alignment of the bias matters here
	d.do("cublasLtMatmulPreferenceCreate", &preference)
	d.set("MatmulPreference", preference, ltMaxWorkspace, new(uint64(workspace)))
	d.set("MatmulPreference", preference, ltReductions, new(uint32(ltReduceInFloat32)))
	for _, operand := range []int{ltAlignmentA, ltAlignmentB, ltAlignmentC, ltAlignmentD} {
		d.set("MatmulPreference", preference, operand, new(uint32(p.Alignment)))
	}
	d.do("cublasLtMatmulAlgoGetHeuristic", b.handle, d.operation, d.weights, d.in, d.residual, d.out, preference, len(results), results, &count)
	if status := statusOf(d.err); status == ltNotSupported || status == ltInvalidValue {
		d.err, count = nil, 0
	}
	d.destroy("MatmulPreference", preference)
	var routines []gpu.Routine
	for i := range results[:count] {
		if results[i].status == 0 {
			routines = append(routines, &multiplication{b, p, i, &results[i]})
		}
	}
	return routines, d.close()
}

func (b *blas) close() error {
	if b.handle == 0 {
		return nil
	}
	return b.lib.call("cublasLtDestroy", b.handle)
}

// multiplication is a [gpu.Routine].
type multiplication struct {
	blas    *blas
	problem gpu.Product
	rank    int
	result  *heuristic
}

func (m *multiplication) Name() string          { return fmt.Sprintf("cuBLASLt choice %d", m.rank) }
func (m *multiplication) Prepare() (int, error) { return int(m.result.workspace), nil }
func (*multiplication) Close() error            { return nil }

func (m *multiplication) Run(lane gpu.Lane, on gpu.Operands) error {
	return m.blas.driver.within(func() error {
		alpha, beta := float32(1), float32(0)
		if on.Residual != 0 {
			beta = 1
		}
		d := m.blas.describe(m.problem, on.Bias)
		d.do("cublasLtMatmul", m.blas.handle, d.operation, &alpha, on.Weights, d.weights, on.In, d.in, &beta, cmp.Or(on.Residual, on.Out), d.residual,
			on.Out, d.out, &m.result.algorithm, on.Workspace, m.result.workspace, lane.Handle())
		return d.close()
	})
}
