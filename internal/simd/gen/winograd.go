package main

import (
	"slices"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var winogradFamily = vec.Family{Name: "winograd", Tables: winogradTables, Kernels: []vec.Kernel{
	{Name: "winogradInput", Params: "p *winogradArgs", Emit: eachForm((*winograd).input)},
	{Name: "winogradOutput", Params: "p *winogradArgs", Emit: eachForm((*winograd).output)},
}}

// winograd emits the transforms of one tile: for each vector of channels, a pass along one axis
// into a buffer on the stack, and a pass along the other axis out of it.
type winograd struct {
	*vec.Machine
	args, buffer vec.Int
	constants    map[float64]vec.Vec // coefficients kept in registers, where there are enough
}

func eachForm(emit func(*winograd, form)) func(*vec.Machine) {
	return func(m *vec.Machine) {
		largest := 0
		for _, f := range forms {
			largest = max(largest, len(f.input))
		}
		w := &winograd{Machine: m, args: m.Arg("p"), buffer: m.LocalVectors(largest * largest)}
		for i, f := range forms {
			m.If(vec.Is(w.arg("form"), vec.Eq, vec.Imm(i)), func() {
				m.Comment("%d outputs from %d inputs along each axis.", len(f.output), len(f.input))
				emit(w, f)
			})
		}
	}
}

func (w *winograd) arg(name string) vec.Addr { return w.args.Field("winogradArgs_" + name) }

// firstPass transforms each line that load gives, and stores the results transposed.
func (w *winograd) firstPass(matrix [][]float64, load func(i int) vec.Vec, nextLine func()) {
	n, to := len(matrix[0]), w.Int(w.buffer)
	w.Repeat(n, func() {
		w.multiply(matrix, load, func(i int, y vec.Vec) { w.Store(to.At(i*n*w.Bytes()), y, vec.Whole) })
		w.Inc(to, vec.Imm(w.Bytes()))
		nextLine()
	})
}

// secondPass transforms each line of the buffer.
func (w *winograd) secondPass(matrix [][]float64, store func(i int, y vec.Vec), nextLine func()) {
	from := w.Int(w.buffer)
	w.Repeat(len(matrix), func() {
		w.multiply(matrix, func(i int) vec.Vec { return w.Load(from.At(i*w.Bytes()), vec.Whole) }, store)
		w.Inc(from, vec.Imm(len(matrix[0])*w.Bytes()))
		nextLine()
	})
}

func (w *winograd) input(f form) {
	n := len(f.input)
	w.keepConstants(f.input)
	w.Sweep(w.arg("channels"), func(offset vec.Int, tail vec.Tail) {
		pixels, ahead := w.Pointer(w.arg("pixels")), w.ahead(offset)
		w.firstPass(f.input, func(i int) vec.Vec {
			p := w.Int(pixels.At(i * wordSize))
			if i >= n-f.stride*len(f.output) { // the next patch shares the others with this one
				w.PrefetchFar(p.Index(ahead, 1))
			}
			return w.Load(p.Index(offset, 1), tail)
		}, func() { w.Inc(pixels, vec.Imm(n*wordSize)) })
		point, step := w.firstPoint(offset)
		w.secondPass(f.input, func(_ int, y vec.Vec) {
			w.Prefetch(point.At(pointsAhead))
			w.Store(point.At(0), y, tail)
			w.Inc(point, step)
		}, func() {})
	})
}

func (w *winograd) output(f form) {
	w.keepConstants(f.output)
	w.Sweep(w.arg("channels"), func(offset vec.Int, tail vec.Tail) {
		point, step := w.firstPoint(offset)
		w.firstPass(f.output, func(int) vec.Vec {
			defer w.Inc(point, step)
			w.Prefetch(point.At(pointsAhead))
			return w.Load(point.At(0), tail)
		}, func() {})

		bias, lo, hi := w.Load(w.Int(w.arg("bias")).Index(offset, 1), tail), w.Broadcast(w.arg("lo")), w.Broadcast(w.arg("hi"))
		line, ahead := w.Int(w.args), w.ahead(offset)
		present := func(table string, i int, use func(vec.Addr)) {
			p := w.Int(line.Field("winogradArgs_" + table).Plus(i * wordSize))
			w.If(vec.Is(p, vec.Ne, vec.Imm(0)), func() {
				w.PrefetchFar(p.Index(ahead, 1))
				use(p.Index(offset, 1))
			})
		}
		w.secondPass(f.output, func(i int, y vec.Vec) {
			y = w.Add(y, bias)
			present("residuals", i, func(a vec.Addr) { w.AddTo(y, w.Load(a, tail)) })
			w.Clamp(y, lo, hi)
			present("pixels", i, func(a vec.Addr) { w.Store(a, y, tail) })
		}, func() { w.Inc(line, vec.Imm(len(f.output)*wordSize)) })
	})
}

// pointsAhead is how far to prefetch along each point's channels, which run on into the next tile's.
// There are more points than the processor can follow by itself.
const pointsAhead = 2 * cacheLine

// ahead returns the distance from a pixel to the channels to prefetch, in a later tile.
func (w *winograd) ahead(offset vec.Int) vec.Int {
	distance := w.Int(w.arg("ahead"))
	w.Inc(distance, offset)
	return distance
}

func (w *winograd) firstPoint(offset vec.Int) (point, step vec.Int) {
	point = w.Int(w.arg("points"))
	w.Inc(point, offset)
	return point, w.Int(w.arg("step"))
}

// keepConstants loads the magnitudes in a matrix into registers, as many as can be spared.
func (w *winograd) keepConstants(matrix [][]float64) {
	const working = 16
	w.constants = map[float64]vec.Vec{}
	for _, c := range slices.Concat(matrix...) {
		c = max(c, -c)
		if _, kept := w.constants[c]; !kept && c != 0 && c != 1 && len(w.constants) < w.Vectors-working {
			w.constants[c] = w.Const(float32(c))
		}
	}
}

func (w *winograd) constant(c float64) vec.Vec {
	if v, kept := w.constants[c]; kept {
		return v
	}
	return w.Const(float32(c))
}

// multiply emits matrix · x. Opposite points give neighbouring columns, or rows, that differ only
// in signs: such columns are summed and subtracted once, and such rows share their two halves.
func (w *winograd) multiply(matrix [][]float64, load func(i int) vec.Vec, store func(i int, y vec.Vec)) {
	rows, x := make([][]float64, len(matrix)), make([]vec.Vec, len(matrix[0]))
	for i := range rows {
		rows[i] = slices.Clone(matrix[i])
	}
	for j := range x {
		x[j] = load(j)
	}
	for j := 0; j+1 < len(x); j++ {
		if !sameMagnitudes(column(rows, j), column(rows, j+1)) {
			continue
		}
		x[j], x[j+1] = w.Add(x[j], x[j+1]), w.Sub(x[j], x[j+1])
		for _, row := range rows {
			row[j], row[j+1] = (row[j]+row[j+1])/2, (row[j]-row[j+1])/2
		}
		j++
	}
	for i := 0; i < len(rows); i++ {
		if i+1 == len(rows) || !sameMagnitudes(rows[i], rows[i+1]) {
			store(i, w.dot(rows[i], x))
			continue
		}
		for j, c := range rows[i] {
			rows[i][j], rows[i+1][j] = (c+rows[i+1][j])/2, (c-rows[i+1][j])/2
		}
		shared, opposed := w.dot(rows[i], x), w.dot(rows[i+1], x)
		store(i, w.Add(shared, opposed))
		store(i+1, w.Sub(shared, opposed))
		i++
	}
}

// dot emits Σ row[j]·x[j], starting from a term that needs no product if there is one.
func (w *winograd) dot(row []float64, x []vec.Vec) vec.Vec {
	var sum vec.Vec
	first := slices.Index(row, 1)
	if first >= 0 {
		sum = w.Copy(x[first])
	} else {
		first = slices.IndexFunc(row, func(c float64) bool { return c != 0 })
		sum = w.Mul(x[first], w.constant(row[first]))
	}
	for j, c := range row {
		switch {
		case j == first || c == 0:
		case c == 1:
			w.AddTo(sum, x[j])
		case c == -1:
			sum = w.Sub(sum, x[j])
		case c > 0:
			w.AddProduct(sum, x[j], w.constant(c))
		default:
			w.SubProduct(sum, x[j], w.constant(-c))
		}
	}
	return sum
}

func column(matrix [][]float64, j int) (out []float64) {
	for _, row := range matrix {
		out = append(out, row[j])
	}
	return out
}

func sameMagnitudes(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return x == y || x == -y })
}
