//go:build !linux || !(amd64 || arm64)

package cuda

import "errors"

var errPlatform = errors.New("bevrt supports CUDA only on Linux, on amd64 and arm64")

func dlopen(string) (uintptr, error)         { return 0, errPlatform }
func dlsym(uintptr, string) (uintptr, error) { return 0, errPlatform }
func invoke(uintptr, []uintptr) uintptr      { return 0 }
