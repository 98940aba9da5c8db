package std

import (
	"math"

	"github.com/bevrt/bevrt/tensor"
)

// Sampling is how the outputs along one axis of a [Resize] are made of its inputs.
type Sampling struct {
	In, Out int

	op         Resize
	over, per  float64 // the scale is over/per, kept apart so that whole ratios stay exact
	start, end float64 // the region of interest
}

// Sampling resolves one axis for an input of the given shape. The tensors are inputs 1 to 3, dense or nil.
func (r Resize) Sampling(axis int, x tensor.Shape, roi, scales, sizes *tensor.Tensor) Sampling {
	s := Sampling{In: x[axis], Out: x[axis], op: r, over: 1, per: 1, end: 1}
	i, length := r.place(axis, len(x))
	switch {
	case i < 0:
		return s
	case sizes == nil || sizes.Size() == 0:
		s.over = element[float64](scales, i)
		s.Out = scaledExtent(s.In, s.over)
	case r.keepsAspect():
		s.over, s.per = element[float64](sizes, i), float64(s.In)
		for other, extent := range x {
			if j, _ := r.place(other, len(x)); j >= 0 {
				if size := element[float64](sizes, j); size*s.per < s.over*float64(extent) == (r.AspectPolicy == "not_larger") {
					s.over, s.per = size, float64(extent)
				}
			}
		}
		s.Out = int(math.Round(float64(s.In) * s.over / max(s.per, 1)))
	default:
		s.Out = int(element[int64](sizes, i))
		s.over, s.per = float64(s.Out), float64(s.In)
	}
	if r.crops() && roi != nil {
		s.start, s.end = element[float64](roi, i), element[float64](roi, length+i)
	}
	return s
}

// Identity reports whether the axis is left as it is.
func (s Sampling) Identity() bool {
	return s.In == s.Out && s.over == s.per && s.start == 0 && s.end == 1
}

// source is the position in the input that an output stands for.
func (s Sampling) source(output int) float64 {
	x, in, out := float64(output), float64(s.In), float64(s.Out)
	centred := (x+0.5)*s.per/s.over - 0.5
	switch s.op.Coordinates {
	case "asymmetric":
		return x * s.per / s.over
	case "align_corners":
		return x * (in - 1) / max(out-1, 1)
	case "pytorch_half_pixel":
		return centred * truth[float64](s.Out > 1)
	case "half_pixel_symmetric":
		return centred + (in-out*s.per/s.over)/2
	case "tf_half_pixel_for_nn":
		return centred + 0.5
	case "tf_crop_and_resize":
		if s.Out == 1 {
			return (s.start + s.end) / 2 * (in - 1)
		}
		return s.start*(in-1) + x*(s.end-s.start)*(in-1)/(out-1)
	}
	return centred
}

// squeeze is the factor by which antialiasing slows the filter down.
func (s Sampling) squeeze() float64 {
	if s.op.Antialias && s.Out > 0 {
		return min(s.over/s.per, 1)
	}
	return 1
}

// Width is the number of taps that each output has.
func (s Sampling) Width() int {
	switch {
	case s.Identity():
	case s.op.Mode == "linear":
		return 2 * int(math.Ceil(1/s.squeeze()))
	case s.op.Mode == "cubic":
		return 2 * int(math.Ceil(2/s.squeeze()))
	}
	return 1
}

// Taps writes the Width input positions and weights of an output. All positions are
// inside the input. It returns false if the output is the extrapolation value instead,
// which only tf_crop_and_resize does.
func (s Sampling) Taps(output int, positions []int, weights []float64) bool {
	x, width := s.source(output), s.Width()
	switch {
	case s.Identity():
		positions[0], weights[0] = output, 1
		return true
	case s.op.crops() && !(x >= 0 && x <= float64(s.In-1)):
		return false
	case width == 1:
		positions[0], weights[0] = min(max(s.nearest(x), 0), s.In-1), 1
		return true
	}
	first, sum := int(math.Floor(x))-width/2+1, 0.0
	for k := range width {
		positions[k], weights[k] = min(max(first+k, 0), s.In-1), s.filter(math.Abs(float64(first+k)-x)*s.squeeze())
		if s.op.ExcludeOutside && positions[k] != first+k {
			weights[k] = 0
		}
		sum += weights[k]
	}
	for k := range width {
		weights[k] /= sum
	}
	return true
}

func (s Sampling) nearest(x float64) int {
	x = float64(float32(x)) // scales are float32, and 3/0.6 is meant to be 5
	switch s.op.NearestMode {
	case "floor":
		return int(math.Floor(x))
	case unstatedRounding:
		if s.over >= s.per {
			return int(math.Floor(x))
		}
		fallthrough
	case "ceil":
		return int(math.Ceil(x))
	case "round_prefer_ceil":
		return int(math.Floor(x + 0.5))
	}
	return int(math.Ceil(x - 0.5))
}

func (s Sampling) filter(distance float64) float64 {
	if s.op.Mode == "linear" {
		return max(1-distance, 0)
	}
	return cubic(distance, float64(s.op.CubicA))
}

// cubic is Keys's convolution kernel.
func cubic(d, a float64) float64 {
	switch {
	case d <= 1:
		return ((a+2)*d-(a+3))*d*d + 1
	case d < 2:
		return a * (((d-5)*d+8)*d - 4)
	}
	return 0
}
