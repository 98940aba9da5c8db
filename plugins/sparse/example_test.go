package sparse_test

import (
	"fmt"
	"log"

	"github.com/bevrt/bevrt/plugins/sparse"
	"github.com/bevrt/bevrt/tensor"
)

// A strided layer and its inverse, with a skip connection around them.
func Example() {
	r, err := sparse.NewRunner(0)
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	weights := tensor.Of([]float32{1, 2, 3, 4, 5, 6, 7, 8, 9}, 3, 3, 1, 1)
	layer := func(g sparse.Geometry) *sparse.Layer {
		l, err := r.NewLayer(sparse.Conv{Geometry: g, Weights: weights, Rulebook: "level1"})
		if err != nil {
			panic(err)
		}
		return l
	}
	down, up := layer(sparse.Geometry{Stride: []int{2}, Padding: []int{1}}), layer(sparse.Geometry{Mode: sparse.Inverse})

	coords := tensor.Of([]int32{0, 2, 1, 0, 0, 0, 0, 1, 1, 0, 3, 3}, 4, 3) // batch, y, x
	x := r.Tensor(coords, tensor.Of([]float32{1, 2, 3, 4}, 4, 1), sparse.Grid{Shape: []int{4, 4}})
	_, features, err := x.Conv(down, up).Concat(x).Rows()
	fmt.Println(tensor.Data[float32](features), err)
	// Output: [262 1 185 2 568 3 387 4] <nil>
}
