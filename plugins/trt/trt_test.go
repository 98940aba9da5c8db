package trt_test

import (
	"math"
	"testing"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/plugins/trt"
	"github.com/bevrt/bevrt/tensor"
)

// Unless a case is small enough to see through, what it wants comes from PyTorch.

var uniform = optest.Uniform

func one(values []float32, shape ...int) tensor.List { return tensor.List{tensor.Of(values, shape...)} }

func TestSpellings(t *testing.T) {
	registry := ops.NewRegistry(bevrt.DefaultOps()...)
	for _, name := range []string{
		"MultiScaleDeformableAttnTRT", "MultiScaleDeformableAttnTRT2", "ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2",
		"RotateTRT", "RotateTRT2", "GridSampler2DTRT", "GridSampler2DTRT2", "GridSampler3DTRT", "GridSampler3DTRT2", "InverseTRT",
		"QKVTRT", "QKVTRT2", "BEVPoolV2TRT", "BEVPoolV2TRT2", "MMCVModulatedDeformConv2d", "MMCVMultiScaleDeformableAttention", "grid_sampler",
	} {
		for _, domain := range []string{"", "trt.plugins", "mmdeploy", "mmcv"} {
			if _, ok := registry.Lookup(domain, name, 1); !ok {
				t.Errorf("%s is unknown in domain %q", name, domain)
			}
		}
	}
}

func TestLayerNorm(t *testing.T) {
	in := tensor.List{uniform(1, -2, 2, 2, 1, 4), uniform(2, 0, 2, 4), uniform(3, -1, 1, 4)}
	halves := tensor.List{in[0].To(tensor.Float16), in[1].To(tensor.Float16), in[2].To(tensor.Float16)}
	op, want := trt.LayerNorm{Axis: -1, Epsilon: 0.1}, one([]float32{-1.2032, -0.179831, -0.467004, -0.448722, 0.259184, -0.493395, 1.76246, -0.466329}, 2, 1, 4)
	optest.Run(t, trt.LayerNormDef, []optest.Case{
		{Name: "float32", Op: op, In: in, Const: []int{1, 2}, Want: want, Fast: true},
		{Name: "float16", Op: op, In: halves, Want: tensor.List{want[0].To(tensor.Float16)}, Tolerance: tensor.Tolerance{Abs: 2e-3}},
		{Name: "another axis", Op: trt.LayerNorm{Axis: 1}, In: in, WantErr: `"axis" is 1, want the last axis`},
	})
}

func TestQKV(t *testing.T) {
	q, k, v := uniform(1, -2, 2, 2, 2, 3), uniform(2, -2, 2, 2, 4, 3), uniform(3, -1, 1, 2, 4, 3)
	optest.Run(t, trt.QKVDef, []optest.Case{
		{Name: "values", In: tensor.List{q, k, v}, Fast: true, Want: one([]float32{
			-0.574444, -0.269178, 0.185722, -0.510318, -0.112071, 0.1844, -0.315276, -0.358569, 0.23951, 0.088754, -0.148209, -0.213899,
		}, 2, 2, 3)},
		{Name: "transposed keys", In: tensor.List{q, uniform(2, -2, 2, 2, 3, 4), v}, WantErr: "want [B,M,E] and [B,N,E]"},
	})
}

func TestInverse(t *testing.T) {
	optest.Run(t, trt.InverseDef, []optest.Case{
		{Name: "a batch", In: tensor.List{uniform(1, -1, 1, 2, 3, 3)}, Want: one([]float32{
			1.66921, -2.42667, 0.786324, 0.936382, -0.761078, -0.744407, -2.12469, 1.62645, -1.36718,
			0.697053, -1.47361, 0.998229, 0.888941, 0.914942, -1.53201, -0.484391, 0.0136095, -0.778663,
		}, 2, 3, 3)},
		{Name: "zeros on the diagonal", In: one([]float32{0, 2, 4, 0}, 2, 2), Want: one([]float32{0, 0.25, 0.5, 0}, 2, 2)},
		{Name: "not square", In: tensor.List{uniform(1, 0, 1, 2, 3)}, WantErr: "input 0 is [2,3], want [...,n,n]"},
	})
}

func TestInverseOfEqualRowsIsNotFinite(t *testing.T) {
	inf := float32(math.Inf(1))
	optest.Run(t, trt.InverseDef, []optest.Case{{In: one([]float32{3, 1, 3, 1}, 2, 2), Want: one([]float32{inf, -inf, -inf, inf}, 2, 2)}})
}

func TestGridSampler(t *testing.T) {
	in := tensor.List{uniform(1, -1, 1, 1, 1, 3, 4), uniform(2, -14, 14, 1, 2, 2, 3)}
	sampler := func(interpolation trt.Interpolation, padding trt.Padding) trt.GridSampler {
		return trt.GridSampler{Axes: 2, Interpolation: interpolation, Padding: padding, AlignCorners: padding == trt.Border}
	}
	want := func(values ...float32) tensor.List { return one(values, 1, 1, 2, 3) }
	optest.Run(t, trt.GridSampler2DDef, []optest.Case{
		{Name: "bilinear, zeros", Op: sampler(trt.Bilinear, trt.Zeros), In: in, Want: want(-0.103445, -0.000373672, -0.156854, 0, 0, -0.52561)},
		{Name: "bilinear, border", Op: sampler(trt.Bilinear, trt.Border), In: in, Want: want(-0.194016, 0.05859, -0.677553, -0.148648, 0.0815788, -0.286816)},
		{Name: "nearest, reflection", Op: sampler(trt.Nearest, trt.Reflection), In: in, Want: want(0.62523, 0.187504, -0.627822, -0.307248, -0.690394, -0.627822)},
		{Name: "bicubic, border", Op: sampler(trt.Bicubic, trt.Border), In: in, Want: want(-0.26743, 0.189364, -0.765508, -0.120968, 0.305797, -0.265804)},
		{Name: "unknown padding", Op: sampler(trt.Bilinear, 3), In: in, WantErr: "are 0 and 3, want 0, 1 or 2"},
		{Name: "a standard grid", Op: sampler(trt.Bilinear, trt.Zeros), In: tensor.List{in[0], uniform(1, 0, 1, 1, 3, 3, 2)}, WantErr: "2 coordinates on axis 1"},
	})
	volume := tensor.List{uniform(1, -1, 1, 1, 1, 2, 3, 4), uniform(2, -12, 12, 1, 3, 1, 2, 3)}
	optest.Run(t, trt.GridSampler3DDef, []optest.Case{
		{Name: "trilinear", In: volume, Want: one([]float32{-0.34075, -0.155511, -0.196245, -0.0511979, -0.0355483, -0.319743}, 1, 1, 1, 2, 3)},
		{Name: "tricubic", Op: trt.GridSampler{Axes: 3, Interpolation: trt.Bicubic}, In: volume, WantErr: "only defined in 2-D"},
	})
}

func TestMMCVSampler(t *testing.T) {
	// The points lie at pixels -0.5, 0.5 and 1.5.
	in := tensor.List{tensor.Of([]float32{2, 4, 8, 16}, 1, 1, 1, 4), tensor.Of([]float32{-1, 0, -0.5, 0, 0, 0}, 1, 1, 3, 2)}
	optest.Run(t, trt.MMCVSamplerDef, []optest.Case{
		{Name: "defaults", In: in, Want: one([]float32{1, 3, 6}, 1, 1, 1, 3)},
		{Name: "halves round away from zero", Op: trt.MMCVSampler{Interpolation: trt.Nearest}, In: in, Want: one([]float32{0, 4, 8}, 1, 1, 1, 3)},
		{Name: "bicubic", Op: trt.MMCVSampler{Interpolation: trt.Bicubic}, In: in, WantErr: "bilinear in mmdeploy's kernel"},
	})
}
