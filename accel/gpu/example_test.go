package gpu_test

import (
	"fmt"

	"github.com/bevrt/bevrt/accel/gpu"
)

// Lookup reads one row of a table for each index. Infer and Reference are left out.
type Lookup struct{}

const lookupSource = `
template <class In, class Out>
__global__ void lookup(Out* out, const In* table, const int* indices, Extent count, Extent rows, int width, Fault fault) {
  int i = thread_index() / width, column = thread_index() % width;
  if (i >= count) return;
  int row = indices[i];
  if (row < 0 || row >= rows) return fault.raise(row);
  out[i * width + column] = Out(float(table[row * width + column]));
}`

// GPU makes Lookup a gpu.Operator.
func (Lookup) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Padded()                  // the number of indices and of rows may change freely
	b.Follow(b.Out(0), b.In(0)) // a 16-bit table gives a 16-bit result
	return gpu.KernelFunc(func(r *gpu.Recorder) error {
		table, indices, out := r.In(0), r.In(1), r.Out(0)
		fault := r.Fault(func(row int64) error { return fmt.Errorf("the table has no row %d", row) })
		r.Launch(gpu.Instance(lookupSource, "lookup", table, out), gpu.Threads(out.Size()),
			out, table, indices, r.Extent(indices, 0), r.Extent(table, 0), table.Dim(1), fault)
		return nil
	}), nil
}

func ExampleOperator() {
	var _ gpu.Operator = Lookup{}
}
