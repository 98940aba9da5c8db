package models

import (
	"math"
	"time"
)

// Box is one object, in the lidar's frame and in metres, whatever the model's own convention.
type Box struct {
	// Label is the name of the class, and Class its place in [Info.Classes].
	Label string  `json:"label"`
	Class int     `json:"-"`
	Score float32 `json:"score"`
	// Center is at mid-height. Size is length, width and height.
	Center [3]float32 `json:"center"`
	Size   [3]float32 `json:"size"`
	// Yaw, in [−π, π], turns +x counter-clockwise onto the length axis.
	Yaw      float32    `json:"yaw"`
	Velocity [2]float32 `json:"velocity"`
}

// Corners lists the bottom face counter-clockwise from the front left, and then the top face.
func (b *Box) Corners() (corners [8][3]float64) {
	sin, cos := math.Sincos(float64(b.Yaw))
	for i := range corners {
		side := [4][2]float64{{1, 1}, {-1, 1}, {-1, -1}, {1, -1}}[i%4]
		along, across, up := side[0]*float64(b.Size[0])/2, side[1]*float64(b.Size[1])/2, (float64(i/4)-0.5)*float64(b.Size[2])
		corners[i] = [3]float64{float64(b.Center[0]) + along*cos - across*sin, float64(b.Center[1]) + along*sin + across*cos, float64(b.Center[2]) + up}
	}
	return corners
}

// Result is the outcome of one frame. Passing the same one again reuses its memory.
type Result struct {
	// Boxes are in order of falling score.
	Boxes   []Box
	Dropped Dropped
	// PastFrames counts the earlier frames that took part: sweeps, or BEVFormer's previous map.
	PastFrames int
	// Prepare is the time taken to check and describe the frame, and Run that of the Engine.
	Prepare, Run time.Duration
	// Stages divides Run, if [Stream.Profile] is on.
	Stages []Stage
}

// Dropped counts what was beyond the model's own caps. The earliest points always survive.
type Dropped struct {
	// Points were beyond the cap on a cloud and its past sweeps.
	Points int `json:"points"`
	// Voxels were beyond the cap on voxels.
	Voxels int `json:"voxels"`
	// VoxelPoints were in such a voxel, or in one that was full. Dense clouds always have some.
	VoxelPoints int `json:"voxel_points"`
}

// Stage is the time that one part of a pipeline took.
type Stage struct {
	Name    string
	Elapsed time.Duration
}
