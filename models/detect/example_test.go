package detect_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/pointcloud"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/detect"
	"github.com/bevrt/bevrt/models/framefile"
	"github.com/bevrt/bevrt/tensor"
)

func ExampleOpen() {
	detector, err := detect.Open("../../testdata/bevfusion-nvidia-micro", models.WithMinScore(0.3), models.WithEngine(bevrt.WithThreads(2)))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = detector.Close() }()

	frame, err := framefile.Read("../../testdata/bevfusion-nvidia-micro/example-data", framefile.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	result, err := detector.Detect(context.Background(), frame)
	if err != nil {
		log.Print(err)
		return
	}
	best := result.Boxes[0]
	fmt.Printf("%s %.2f at %.1f\n", best.Label, best.Score, best.Center)
	// Output: construction_vehicle 0.37 at [3.9 -1.3 -0.9]
}

// A node describes each message where it lies, and gives the frames to one stream.
func ExampleOpen_pointCloud2() {
	detector, err := detect.Open("../../testdata/bevfusion-autoware-micro")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = detector.Close() }()
	stream, err := detector.NewStream()
	if err != nil {
		log.Print(err)
		return
	}

	// Twelve returns from one spot, in Autoware's 16-byte records.
	var data []byte
	for range 12 {
		data, _ = binary.Append(data, binary.LittleEndian, [4]float32{5, 2, 0.5})
	}
	frame := models.Frame{Cloud: pointcloud.Cloud{
		Data: data, Width: 12, Height: 1, PointStep: 16,
		Fields: []pointcloud.Field{
			{Name: "x", Offset: 0, Type: tensor.Float32},
			{Name: "y", Offset: 4, Type: tensor.Float32},
			{Name: "z", Offset: 8, Type: tensor.Float32},
			{Name: "intensity", Offset: 12, Type: pointcloud.ROSType(2)},
		},
	}}
	var result models.Result
	err = stream.Detect(context.Background(), &frame, &result)
	fmt.Println(result.Dropped.VoxelPoints, "points found their voxel full; error:", err)
	// Output: 2 points found their voxel full; error: <nil>
}
