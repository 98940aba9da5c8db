package graph

import (
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/tensor"
)

// Symbol stands for a count that is only known at run time, such as the voxels in a frame.
type Symbol struct {
	Name string
	// Bounded marks a count that a kernel decides from its data. It never exceeds Bound.
	Bounded bool
	Bound   Dim
}

// Dim is an extent: a constant, a whole multiple of one [Symbol], or [Unknown].
// Equal Dims other than Unknown are equal at run time.
type Dim struct {
	factor int
	symbol *Symbol
}

// Unknown is an extent that cannot be expressed. Shape inference gives each one
// that reaches an output a fresh symbol.
var Unknown = Dim{1, &Symbol{Name: "?"}}

// Fixed returns a constant extent.
func Fixed(n int) Dim { return Dim{factor: n} }

// Dim returns the extent that s stands for.
func (s *Symbol) Dim() Dim { return Dim{1, s} }

// Int returns the extent and true if it is a constant.
func (d Dim) Int() (int, bool) {
	if d.symbol != nil {
		return 0, false
	}
	return d.factor, true
}

// Is reports whether d is the constant n.
func (d Dim) Is(n int) bool { return d == Fixed(n) }

// Static reports whether d is a constant.
func (d Dim) Static() bool { return d.symbol == nil }

// Terms splits d into factor·symbol. The symbol of a constant is nil.
func (d Dim) Terms() (factor int, symbol *Symbol) { return d.factor, d.symbol }

// Mul returns d·e. A constant product past the limit on elements stays past it, and never wraps.
func (d Dim) Mul(e Dim) Dim {
	const tooMany = tensor.MaxElements + 1
	switch {
	case d.Is(0) || e.Is(0):
		return Fixed(0)
	case d == Unknown || e == Unknown || !d.Static() && !e.Static():
		return Unknown
	case e.Static():
		d, e = e, d
	}
	if product := d.factor * e.factor; product/d.factor == e.factor {
		return Dim{product, e.symbol}
	}
	return Dim{tooMany, e.symbol}
}

// Div returns d/e. Constants round toward zero; with symbols the quotient must be exact.
func (d Dim) Div(e Dim) Dim {
	switch {
	case d == Unknown || e == Unknown || e.Is(0):
		return Unknown
	case d.Static() && e.Static():
		return Fixed(d.factor / e.factor)
	case d.factor%e.factor != 0:
		return Unknown
	case e.Static():
		return Dim{d.factor / e.factor, d.symbol}
	case d.symbol == e.symbol:
		return Fixed(d.factor / e.factor)
	}
	return Unknown
}

// Add returns d+e.
func (d Dim) Add(e Dim) Dim {
	switch {
	case d.Is(0):
		return e
	case e.Is(0):
		return d
	case d == Unknown || d.symbol != e.symbol:
		return Unknown
	case d.factor+e.factor == 0:
		return Fixed(0)
	}
	return Dim{d.factor + e.factor, d.symbol}
}

// Map applies f to a constant extent. Any other gives Unknown.
func (d Dim) Map(f func(int) int) Dim {
	if !d.Static() {
		return Unknown
	}
	return Fixed(f(d.factor))
}

func (d Dim) String() string {
	switch {
	case d.symbol == nil:
		return strconv.Itoa(d.factor)
	case d.factor == 1:
		return d.symbol.Name
	}
	return strconv.Itoa(d.factor) + "*" + d.symbol.Name
}

// Shape lists symbolic extents, outermost first.
type Shape []Dim

// ShapeOf returns the shape with the given constant extents.
func ShapeOf(extents ...int) Shape {
	shape := make(Shape, len(extents))
	for i, n := range extents {
		shape[i] = Fixed(n)
	}
	return shape
}

// Static reports whether every extent is a constant.
func (s Shape) Static() bool {
	for _, d := range s {
		if !d.Static() {
			return false
		}
	}
	return true
}

// Ints returns the extents, with stand in place of each that is not a constant.
func (s Shape) Ints(stand int) tensor.Shape {
	extents := make(tensor.Shape, len(s))
	for i, d := range s {
		if extents[i] = d.factor; !d.Static() {
			extents[i] = stand
		}
	}
	return extents
}

// Size is the product of the extents.
func (s Shape) Size() Dim {
	size := Fixed(1)
	for _, d := range s {
		size = size.Mul(d)
	}
	return size
}

func (s Shape) String() string {
	extents := make([]string, len(s))
	for i, d := range s {
		extents[i] = d.String()
	}
	return "[" + strings.Join(extents, ",") + "]"
}
