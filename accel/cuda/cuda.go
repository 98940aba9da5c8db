// Package cuda opens an NVIDIA GPU, with no cgo.
//
// It finds the driver, NVRTC, cuBLASLt and cuDNN when [Open] is called, wherever the
// system's dynamic loader finds libraries, so a program that imports it still starts on a
// machine without them. It needs Linux, CUDA 12 or 13 and cuDNN 9.
//
//	device, err := cuda.Open(0)
//	if err != nil {
//		return err
//	}
//	defer device.Close()
//	engine, err := bevrt.Open("model.onnx", bevrt.WithDevice(device))
package cuda

import (
	"os"
	"path/filepath"

	"github.com/bevrt/bevrt/accel/gpu"
)

// Option changes how a GPU is opened.
type Option func(*gpu.Options)

// WithStream queues all work on the caller's CUstream or cudaStream_t, which belongs to the
// GPU's primary context and is not the default stream. One Context may then run at a time.
func WithStream(stream uintptr) Option {
	return func(o *gpu.Options) { o.Stream = gpu.Handle(stream) }
}

// WithCache sets the folder for compiled kernels and timed choices; "" keeps none. The
// default is $BEVRT_CACHE, or else bevrt in the user's cache folder.
func WithCache(folder string) Option { return func(o *gpu.Options) { o.Cache = folder } }

// Open returns the GPU with the given index. Close it after the Engines that use it.
func Open(index int, options ...Option) (*gpu.Device, error) {
	config := gpu.Options{Cache: os.Getenv("BEVRT_CACHE")}
	if home, err := os.UserCacheDir(); err == nil && config.Cache == "" {
		config.Cache = filepath.Join(home, "bevrt")
	}
	for _, apply := range options {
		apply(&config)
	}
	d, err := openDriver(index)
	if err != nil {
		return nil, err
	}
	return gpu.New(d, config)
}
