package bevrt_test

import (
	"context"
	"fmt"
	"log"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/tensor"
)

func Example() {
	engine, err := bevrt.Open("testdata/bevfusion-nvidia-micro/lidar.backbone.xyz.onnx")
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	for _, port := range engine.Inputs() {
		fmt.Printf("input %q has type %v\n", port.Name, port.Type)
	}

	features := []float32{1.5, -2, 0.3, 20, 0} // one voxel
	out, err := engine.Run(context.Background(), bevrt.Inputs{
		"0":       tensor.Of(features, 1, 5).To(tensor.Float16),
		"indices": tensor.Of([]int32{0, 69, 41, 26}, 1, 4),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(out["40"])
	// Output:
	// input "0" has type float16
	// input "indices" has type int32
	// float16[1,32,16,12]
}

// A Context runs into buffers that the caller owns. Here the map that one frame writes is the
// map that the next one reads.
func ExampleContext() {
	engine, err := bevrt.Open("testdata/bevformer-micro/model.onnx", bevrt.WithThreads(2))
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	worker, err := engine.NewContext()
	if err != nil {
		log.Fatal(err)
	}

	in := bevrt.Inputs{}
	for _, port := range engine.Inputs() {
		if !port.Optional {
			in[port.Name] = tensor.New(port.Type, port.Shape.Ints(1)...)
		}
	}
	out := bevrt.Outputs{"bev_embed": in["prev_bev"]}
	for range 3 {
		// Write the frame's pictures to tensor.Data[float32](in["image"]) here.
		if err := worker.Run(context.Background(), in, out); err != nil {
			log.Fatal(err)
		}
		tensor.Data[float32](in["use_prev_bev"])[0] = 1
	}
	fmt.Println(out["outputs_coords"])
	// Output: float32[2,1,40,10]
}
