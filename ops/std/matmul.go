package std

import (
	"fmt"
	"math"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func matrixOps() []ops.Def {
	return []ops.Def{
		define("MatMul", MatMul{}),
		composite("Gemm", gemm{Alpha: 1, Beta: 1}).Ignoring("broadcast"),
		composite("Einsum", einsum{}).Since(12),
		define("Det", determinant{}).Since(11),
	}
}

// MatMul is NumPy's matmul: [...,M,K] by [...,K,N], with the leading axes broadcast.
// A vector counts as one row on the left and as one column on the right.
type MatMul struct{}

// ChannelAxis is the last.
func (MatMul) ChannelAxis() int { return -1 }

// Infer matches the inner extents and broadcasts the leading ones.
func (MatMul) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	a := c.Input(0, tensor.Numbers, "[...,K]")
	b := typed(c, 1, a, "[...,_]")
	if b.Rank() == 1 {
		typed(c, 1, a, "[K]")
	} else {
		typed(c, 1, a, "[...,K,N]")
	}
	shape := c.Broadcast(a.Shape[:max(a.Rank()-2, 0)], b.Shape[:max(b.Rank()-2, 0)])
	if a.Rank() > 1 {
		shape = append(shape, a.Dim(-2))
	}
	if b.Rank() > 1 {
		shape = append(shape, b.Dim(-1))
	}
	c.Output(0, a.Type, shape...)
	return c.Err()
}

// Matrices returns the windows of a product's tensors as [...,M,K], [...,K,N] and [...,M,N],
// all with the output's leading axes. Broadcast axes have stride 0.
func (MatMul) Matrices(a, b, y *tensor.Window) (left, right, out tensor.Window) {
	left, right, out = *a, *b, *y
	if b.Rank() == 1 {
		right, out = withUnitAxis(&right, 1), withUnitAxis(&out, out.Rank())
	}
	if a.Rank() == 1 {
		left, out = withUnitAxis(&left, 0), withUnitAxis(&out, out.Rank()-1)
	}
	var buffer [tensor.MaxRank]int
	batch := append(buffer[:0], out.Shape()[:out.Rank()-2]...)
	left = left.Broadcast(append(batch, left.Shape()[left.Rank()-2:]...))
	right = right.Broadcast(append(batch, right.Shape()[right.Rank()-2:]...))
	return left, right, out
}

func withUnitAxis(w *tensor.Window, axis int) tensor.Window {
	var shape, strides [tensor.MaxRank]int
	return tensor.Strided(
		append(append(append(shape[:0], w.Shape()[:axis]...), 1), w.Shape()[axis:]...),
		append(append(append(strides[:0], w.Strides()[:axis]...), 1), w.Strides()[axis:]...), w.Offset())
}

// Reference builds each output row as a weighted sum of the right matrix's rows.
func (op MatMul) Reference(c *ops.Call) error {
	return byClass(op, c, c.In(0).Type(), multiply[float64], multiply[int64], multiply[int64])
}

func multiply[W tensor.Wide](op MatMul, c *ops.Call) error {
	left, right, out := op.Matrices(c.In(0).Window(), c.In(1).Window(), c.Out(0).Window())
	last := out.Rank() - 1
	k, n := left.Shape()[last], out.Shape()[last]
	a, b, sum := ops.Scratch[W](c, k), widened[W](c, c.In(1)), ops.Scratch[W](c, n)
	var buffer [tensor.MaxRank]int
	index := buffer[:last]
	for more := out.Size() > 0; more; more = out.Shape()[:last].Next(index) {
		if err := c.Err(); err != nil {
			return err
		}
		clear(sum)
		if k > 0 {
			tensor.Load(a, c.In(0), left.At(index...))
			matrix := b[right.At(index[:last-1]...):]
			for i, weight := range a {
				addScaled(sum, matrix[i*n:], weight)
			}
		}
		tensor.Store(c.Out(0), out.At(index...), sum)
	}
	return nil
}

func addScaled[W tensor.Wide](sum, x []W, weight W) {
	for i, v := range x[:len(sum)] {
		sum[i] += weight * v
	}
}

// gemm is alpha·A·B + beta·C.
type gemm struct {
	Alpha  float32 `attr:"alpha"`
	Beta   float32 `attr:"beta"`
	TransA bool    `attr:"transA"`
	TransB bool    `attr:"transB"`
}

func (g gemm) Expand(p ops.Patch) error {
	b, in, err := operands(p, 2, 3)
	if err != nil {
		return err
	}
	for i, transposed := range []bool{g.TransA, g.TransB} {
		if in[i].Ranked && in[i].Rank() != 2 {
			return fmt.Errorf("input %d is %v, want a matrix", i, in[i].Shape)
		}
		if transposed {
			in[i] = b.transpose(in[i], 1, 0)
		}
	}
	y := b.scaled(b.Add(MatMul{}, in[0], in[1]), float64(g.Alpha))
	var bias *graph.Value
	if in[2] != nil && g.Beta != 0 {
		bias = b.scaled(in[2], float64(g.Beta))
	}
	return b.result(b.plus(y, bias))
}

type determinant struct{}

func (determinant) String() string { return "Det" }

func (determinant) Infer(c *ops.Check) error {
	c.Arity(1, 1)
	x := c.Input(0, tensor.Floats, "[...,M,M]")
	c.Output(0, x.Type, x.Shape[:max(x.Rank()-2, 0)]...)
	return c.Err()
}

// Reference eliminates with partial pivoting.
func (determinant) Reference(c *ops.Call) error {
	n := c.In(0).Dim(-1)
	matrix := ops.Scratch[float64](c, n*n)
	for i := range c.Out(0).Size() {
		tensor.Load(matrix, c.In(0), i*n*n)
		product := 1.0
		for k := 0; k < n && product != 0; k++ {
			if err := c.Err(); err != nil {
				return err
			}
			pivot := matrix[k*n:][k:n]
			for r := k + 1; r < n; r++ {
				row := matrix[r*n:][k:n]
				if math.Abs(row[0]) > math.Abs(pivot[0]) {
					for j := range row {
						pivot[j], row[j] = row[j], -pivot[j] // the sign makes up for the exchange
					}
				}
				if row[0] != 0 {
					addScaled(row, pivot, -row[0]/pivot[0])
				}
			}
			product *= pivot[0]
		}
		store(c.Out(0), i, product)
	}
	return nil
}
