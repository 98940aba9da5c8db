package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/tensor"
)

// toleranceFlags override the defaults for judging floats.
type toleranceFlags struct {
	Atol  *bound `placeholder:"A" help:"Accept |got - want| up to A + R*|want| (default: 0.001 of the tensor's largest value; for an output, at most 0.002)."`
	Rtol  *bound `placeholder:"R" help:"Default: 0.001; 0.002 for float16 tensors and 0.016 for bfloat16."`
	MaxL2 *bound `name:"max-l2" placeholder:"E" help:"Judge each tensor by its relative L2 error instead (default: 0.04 at tf32 and fp16, 0.1 at bf16 and int8)."`
}

type bound float64

func (b *bound) Validate() error {
	if b != nil && !(*b >= 0 && *b < math.MaxFloat64) {
		return errors.New("want a finite number, 0 or more")
	}
	return nil
}

func (b *bound) or(fallback float64) float64 {
	if b == nil {
		return fallback
	}
	return float64(*b)
}

// judge decides whether a tensor is close enough to the expected one.
type judge struct {
	toleranceFlags
	// byL2 judges whole tensors: narrow arithmetic gives no useful bound on one element.
	byL2    bool
	l2Limit float64
	// absCap bounds the default absolute tolerance.
	absCap float64
}

var defaultL2 = map[accel.Precision]float64{accel.TF32: 0.04, accel.FP16: 0.04, accel.BF16: 0.1, accel.Int8: 0.1}

func (f toleranceFlags) judge(precision accel.Precision) judge {
	limit, narrow := defaultL2[precision]
	return judge{f, f.MaxL2 != nil || narrow && f.Atol == nil && f.Rtol == nil, f.MaxL2.or(limit), 2e-3}
}

// tolerance scales with the expected values, so that a tensor of small ones is still checked.
func (j judge) tolerance(want *tensor.Tensor) tensor.Tolerance {
	peak := measure(want).peak
	if j.byL2 {
		return tensor.Tolerance{Abs: j.l2Limit * peak}
	}
	rel := max(1e-3, map[tensor.Type]float64{tensor.Float16: 2e-3, tensor.BFloat16: 1.6e-2}[want.Type()])
	return tensor.Tolerance{Abs: j.Atol.or(max(min(1e-3*peak, j.absCap), 1e-6)), Rel: j.Rtol.or(rel)}
}

// metric names the figure that check returns.
func (j judge) metric() string {
	if j.byL2 {
		return "relative L2 error"
	}
	return "largest difference"
}

func (j judge) check(got, want *tensor.Tensor) (float64, error) {
	if !j.byL2 || !tensor.Floats.Has(want.Type()) {
		largest, err := j.tolerance(want).Compare(got, want)
		if errors.As(err, new(*tensor.Mismatch)) {
			err = fmt.Errorf("%w; the largest difference is %.3g", err, largest)
		}
		return largest, err
	}
	// Types, shapes, NaN and Inf must still agree.
	if _, err := (tensor.Tolerance{Abs: math.MaxFloat64}).Compare(got, want); err != nil {
		return 0, err
	}
	var gap, norm float64
	wants := tensor.Values[float64](want)
	for i, x := range tensor.Values[float64](got) {
		if finite(x) {
			gap, norm = gap+(x-wants[i])*(x-wants[i]), norm+wants[i]*wants[i]
		}
	}
	l2 := math.Sqrt(gap / max(norm, 1e-12))
	if !(l2 <= j.l2Limit) {
		return l2, fmt.Errorf("its relative L2 error is %.3g, above %g", l2, j.l2Limit)
	}
	return l2, nil
}

func finite(x float64) bool { return !math.IsNaN(x - x) }

// summary describes a tensor's values. Peak is the largest finite magnitude.
type summary struct {
	peak       float64
	nans, infs int
}

func measure(t *tensor.Tensor) (s summary) {
	var block [1024]float64
	t = t.Dense()
	for at, size := 0, t.Size(); at < size; at += len(block) {
		values := block[:min(len(block), size-at)]
		tensor.Load(values, t, at)
		for _, x := range values {
			switch {
			case math.IsNaN(x):
				s.nans++
			case math.IsInf(x, 0):
				s.infs++
			default:
				s.peak = max(s.peak, math.Abs(x))
			}
		}
	}
	return s
}

// verdict is the outcome of checking all of a run's outputs.
type verdict struct {
	worst  float64
	faults []string
	// note says how proposals were paired, if they were.
	note string
}

func (j judge) checkAll(names []string, got, want map[string]*tensor.Tensor) (v verdict) {
	for _, name := range names {
		figure, err := j.check(got[name], want[name])
		if v.worst = max(v.worst, figure); err != nil {
			v.faults = append(v.faults, fmt.Sprintf("output %q: %v", name, err))
		}
	}
	return v
}

// lines reports the verdict on something, with one more line for each fault.
func (v verdict) lines(j judge, subject string) string {
	status, details := "FAIL", ""
	if v.faults == nil {
		status, details = "ok  ", fmt.Sprintf("  %s %.2g", j.metric(), v.worst)
	}
	if v.note != "" {
		details += "  (" + v.note + ")"
	}
	for _, fault := range v.faults {
		details += "\n      " + fault
	}
	return status + "  " + plain(subject) + details
}
