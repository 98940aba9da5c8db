package accel

import (
	"fmt"
	"strconv"
	"strings"
)

// GPUIndex reads a device's name as users write it: "cpu", "cuda" or "cuda:N". The CPU gives -1.
func GPUIndex(name string) (int, error) {
	switch name {
	case "cpu":
		return -1, nil
	case "cuda":
		return 0, nil
	}
	digits, isCUDA := strings.CutPrefix(name, "cuda:")
	index, err := strconv.ParseUint(digits, 10, 16)
	if !isCUDA || err != nil {
		return 0, fmt.Errorf("%q is not cpu, cuda or cuda:N", name)
	}
	return int(index), nil
}
