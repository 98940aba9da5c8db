package boxes_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/internal/seeded"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func list(rows ...boxes.Row) tensor.List {
	return tensor.List{tensor.Of(tensor.Cast[float32](rows), len(rows), boxes.Columns)}
}

type proposal struct {
	code  [10]float32
	score float32
	class int64
}

func head(proposals ...proposal) tensor.List {
	codes, scores, classes := make([]float32, 10*len(proposals)), []float32{}, []int64{}
	for i, p := range proposals {
		for k, v := range p.code {
			codes[k*len(proposals)+i] = v
		}
		scores, classes = append(scores, p.score), append(classes, p.class)
	}
	return tensor.List{tensor.Of(codes, 10, len(proposals)), tensor.Vector(scores...), tensor.Vector(classes...)}
}

func TestDecode(t *testing.T) {
	op := boxes.Decode{Origin: [2]float32{-10, -20}, Cell: [2]float32{2, 4}, Limit: [3]float32{15, 25, 5}, MinScore: 0.25, MinYawNorm: []float32{0.3, 0}}
	legacy := op
	legacy.WidthFirst = true
	code := [10]float32{6, 7, 1, math.Ln2, 2 * math.Ln2, 0, 0.5, 0.8660254, 3, 4} // 30°
	box := boxes.Row{Center: [3]float32{2, 8, 1}, Size: [3]float32{2, 4, 1}, Yaw: math.Pi / 6, Velocity: [2]float32{3, 4}, Score: 0.5}
	turned := box
	turned.Size, turned.Yaw = [3]float32{4, 2, 1}, -math.Pi/6-math.Pi/2
	bare := func(x, score, class float32) boxes.Row {
		return boxes.Row{Center: [3]float32{x, -20}, Size: [3]float32{1, 1, 1}, Score: score, Class: class}
	}
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "one box", Op: op, In: head(proposal{code, 0.5, 0}), Want: list(box)},
		{Name: "width first", Op: legacy, In: head(proposal{code, 0.5, 0}), Want: list(turned)},
		{
			Name: "sorted, and ties keep their order", Op: op,
			In:   head(proposal{[10]float32{1}, 0.25, 1}, proposal{[10]float32{2}, 0.9, 1}, proposal{[10]float32{3}, 0.25, 1}),
			Want: list(bare(-6, 0.9, 1), bare(-8, 0.25, 1), bare(-4, 0.25, 1)),
		},
		{
			Name: "weak, unsure of its yaw, far away or endless", Op: op, Want: list(),
			In: head(proposal{code, 0.24, 0}, proposal{[10]float32{7: 0.29}, 1, 0}, proposal{[10]float32{-3}, 1, 1}, proposal{[10]float32{3: 99}, 1, 1}),
		},
		{Name: "not finite", Op: op, In: head(proposal{code, float32(math.NaN()), 0}), WantErr: "not finite"},
		{Name: "unknown class", Op: op, In: head(proposal{code, 1, 2}), WantErr: "class"},
	})
}

func square(x, class float32) boxes.Row {
	return boxes.Row{Center: [3]float32{x}, Size: [3]float32{2, 2, 1}, Class: class}
}

func TestNMS(t *testing.T) {
	chain := list(square(0, 0), square(1, 0), square(2, 0)) // neighbours overlap by a third
	optest.Run(t, ops.Def{}, []optest.Case{
		{Name: "a dropped circle drops no other", Op: boxes.CircleNMS{Radius: 1.5}, In: chain, Want: list(square(0, 0), square(2, 0))},
		{Name: "the circle's edge is outside", Op: boxes.CircleNMS{Radius: 1}, In: chain, Want: chain},
		{Name: "a dropped box still drops others", Op: boxes.IoUNMS{Threshold: 0.33, Reach: 10}, In: chain, Want: list(square(0, 0))},
		{Name: "below the threshold", Op: boxes.IoUNMS{Threshold: 0.34, Reach: 10}, In: chain, Want: chain},
		{Name: "out of reach", Op: boxes.IoUNMS{Reach: 0.9}, In: chain, Want: chain},
		{
			Name: "groups do not compete", Op: boxes.IoUNMS{Reach: 10, Groups: []int32{0, 1, 0}},
			In: list(square(0, 0), square(0, 1), square(0, 2)), Want: list(square(0, 0), square(0, 1)),
		},
		{Name: "no boxes", Op: boxes.IoUNMS{}, In: list(), Want: list()},
	})
}

// The oracle counts the points of a fine grid that lie in each box.
func TestIoUIsTheShareOfTheGroundInBoth(t *testing.T) {
	covers := func(b *boxes.Row, x, y float64) bool {
		sin, cos := math.Sincos(float64(b.Yaw))
		x, y = x-float64(b.Center[0]), y-float64(b.Center[1])
		return math.Abs(x*cos+y*sin) < float64(b.Size[0])/2 && math.Abs(y*cos-x*sin) < float64(b.Size[1])/2
	}
	seeded.Check(t, func(t *rapid.T) {
		var pair [2]boxes.Row
		for i, v := range slices.Collect(slices.Chunk(tensor.Data[float32](optest.Uniform(optest.Seed(t), -1, 1, 10)), 5)) {
			pair[i] = boxes.Row{Center: [3]float32{v[0], v[1]}, Size: [3]float32{3 + v[2], 2 + v[3]}, Yaw: 4 * v[4]}
		}
		var both, either float64
		for i := range 200 * 200 {
			x, y := float64(i%200)/28-3.6, float64(i/200)/28-3.6
			if a, b := covers(&pair[0], x, y), covers(&pair[1], x, y); a && b {
				both, either = both+1, either+1
			} else if a || b {
				either++
			}
		}
		if got, same := boxes.IoU(&pair[0], &pair[1]), boxes.IoU(&pair[0], &pair[0]); math.Abs(got-both/either) > 0.01 || math.Abs(same-1) > 1e-9 {
			t.Fatalf("IoU is %v, want %v; with itself it is %v", got, both/either, same)
		}
	})
}
