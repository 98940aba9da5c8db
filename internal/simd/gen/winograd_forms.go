package main

import (
	"fmt"
	"slices"
	"strings"
)

// form is a one-dimensional minimal filtering algorithm:
// y = output · ((filter · w) ∘ (input · x)).
type form struct {
	stride                int
	input, filter, output [][]float64
}

// The points come in opposite pairs, which halves the work of the transforms. They are short binary
// fractions, so the input and output matrices are exact in float32, and among those they amplify
// rounding errors the least. Six outputs would save 7% over five, and double the error.
var forms = []form{
	toomCook(3, 0, 11./16, -11./16, 23./16, -23./16),
	toomCook(3, 5./16, -5./16, 7./8, -7./8, 13./8, -13./8),
	polyphase(toomCook(2, 7./16, -7./16, 19./16, -19./16)),
}

// toomCook derives the algorithm that interpolates at the given points and at infinity.
func toomCook(taps int, points ...float64) form {
	f := form{stride: 1, output: make([][]float64, len(points)+2-taps)}
	for i, p := range points {
		others := slices.Delete(slices.Clone(points), i, i+1)
		scale := 1.0
		for _, q := range others {
			scale *= p - q
		}
		f.input = append(f.input, append(withRoots(others), 0))
		f.filter = append(f.filter, powers(p, 1/scale, taps))
		for row, power := range powers(p, 1, len(f.output)) {
			f.output[row] = append(f.output[row], power)
		}
	}
	f.input = append(f.input, withRoots(points))
	f.filter = append(f.filter, unit(taps-1, taps))
	for row, x := range unit(len(f.output)-1, len(f.output)) {
		f.output[row] = append(f.output[row], x)
	}
	return f
}

// polyphase makes the algorithm for stride 2: even inputs meet the outer taps through the two-tap
// algorithm, and odd inputs meet the middle tap directly.
func polyphase(even form) form {
	outputs := len(even.output)
	f := form{stride: 2}
	for i, row := range even.input {
		spread := make([]float64, 2*outputs+1)
		for j, x := range row {
			spread[2*j] = x
		}
		f.input = append(f.input, spread)
		f.filter = append(f.filter, []float64{even.filter[i][0], 0, even.filter[i][1]})
	}
	for i, row := range even.output {
		f.input = append(f.input, unit(2*i+1, 2*outputs+1))
		f.filter = append(f.filter, unit(1, 3))
		f.output = append(f.output, slices.Concat(row, unit(i, outputs)))
	}
	return f
}

// withRoots returns the coefficients, lowest first, of the monic polynomial with the given roots.
func withRoots(roots []float64) []float64 {
	poly := []float64{1}
	for _, root := range roots {
		poly = slices.Insert(poly, 0, 0)
		for i := range len(poly) - 1 {
			poly[i] -= root * poly[i+1]
		}
	}
	return poly
}

func powers(x, scale float64, n int) []float64 {
	out := make([]float64, n)
	for i := range out {
		out[i], scale = scale, scale*x
	}
	return out
}

func unit(i, n int) []float64 {
	out := make([]float64, n)
	out[i] = 1
	return out
}

func winogradTables() string {
	var b strings.Builder
	matrix := func(name string, rows [][]float64) {
		fmt.Fprintf(&b, "%s: [][]float64{\n", name)
		for _, row := range rows {
			fmt.Fprintf(&b, "%s,\n", strings.TrimPrefix(fmt.Sprintf("%#v", row), "[]float64"))
		}
		b.WriteString("},\n")
	}
	b.WriteString("// Winograds lists the forms that have kernels.\nvar Winograds = [...]Winograd{\n")
	for i, f := range forms {
		fmt.Fprintf(&b, "{\nnumber: %d, Tile: %d, Patch: %d, Stride: %d,\n", i, len(f.output), len(f.input), f.stride)
		matrix("Filter", f.filter)
		matrix("input", f.input)
		matrix("output", f.output)
		b.WriteString("},\n")
	}
	b.WriteString("}\n\n// FourTaps gives five outputs of a filter of four taps as Output · ((Filter · w) ∘ (Input · x)).\n")
	b.WriteString("var FourTaps = struct{ Input, Filter, Output [][]float64 }{\n")
	f := toomCook(4, 0, 1, -1, 2, -2, 1./2, -1./2)
	matrix("Input", f.input)
	matrix("Filter", f.filter)
	matrix("Output", f.output)
	return b.String() + "}\n"
}
