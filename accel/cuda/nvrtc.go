package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strconv"

	"github.com/bevrt/bevrt/accel/gpu"
)

// Compiler is NVRTC. It needs no GPU, so tests can compile kernels anywhere.
type Compiler struct {
	lib     *library
	version int // 1300 is 13.0
}

// NewCompiler loads NVRTC.
func NewCompiler() (*Compiler, error) { return loadCompiler(newestCUDA) }

// The major releases of CUDA that are supported.
const oldestCUDA, newestCUDA = 12, 13

// releases lists a library's files, from those of a CUDA release down.
func releases(stem string, newest int) (files []string) {
	for major := min(newest, newestCUDA); major >= oldestCUDA; major-- {
		files = append(files, fmt.Sprintf("%s.so.%d", stem, major))
	}
	return files
}

func loadCompiler(newest int) (*Compiler, error) {
	lib, err := load("install NVRTC from the CUDA toolkit", releases("libnvrtc", newest)...)
	if err != nil {
		return nil, err
	}
	lib.describeWith("nvrtcGetErrorString")
	var major, minor int32
	if err := lib.call("nvrtcVersion", &major, &minor); err != nil {
		return nil, err
	}
	return &Compiler{lib, int(major*100 + minor)}, nil
}

// Compile builds one function of a source for a compute capability, such as 87.
func (c *Compiler) Compile(source, name string, arch int) (binary gpu.Binary, err error) {
	var program, symbol uintptr
	if err := c.lib.call("nvrtcCreateProgram", &program, source, "kernel.cu", 0, nil, nil); err != nil {
		return binary, err
	}
	defer func() { err = errors.Join(err, c.lib.call("nvrtcDestroyProgram", &program)) }()
	var pins runtime.Pinner
	defer pins.Unpin()
	target := fmt.Sprint("--gpu-architecture=sm_", arch)
	if arch == gpu.Hopper { // with the instructions that only this chip has
		target += "a"
	}
	options := []uintptr{word(&pins, "--std=c++17"), word(&pins, "--device-as-default-execution-space"), word(&pins, target)}
	if c.version >= 1204 { // a faster start, without the declarations of CUDA's runtime
		options = append(options, word(&pins, "--minimal"))
	}
	if c.version >= 1209 { // the device has a cache of its own
		options = append(options, word(&pins, "--no-cache"))
	}
	nvrtc := calls{library: c.lib}
	fetch := func(part string) []byte {
		var size uintptr
		nvrtc.do("nvrtcGet"+part+"Size", program, &size)
		data := make([]byte, size+1)
		nvrtc.do("nvrtcGet"+part, program, data)
		return data[:size]
	}
	nvrtc.do("nvrtcAddNameExpression", program, name)
	if err := c.lib.call("nvrtcCompileProgram", program, len(options), options); err != nil {
		return binary, fmt.Errorf("%w\n%s", err, bytes.TrimRight(fetch("ProgramLog"), "\x00\n"))
	}
	nvrtc.do("nvrtcGetLoweredName", program, name, &symbol)
	binary = gpu.Binary{Code: fetch("CUBIN"), Symbol: goString(symbol)}
	binary.Params = paramSizes(fetch("PTX"), binary.Symbol)
	return binary, nvrtc.err
}

// ptxParam matches a declaration such as ".param .u64 p" or ".param .align 8 .b8 p[16]".
var ptxParam = regexp.MustCompile(`\.param\s[^,]*?\.[bfsu](\d+)\s[^,\[]*(?:\[(\d+)\])?`)

// paramSizes reads the sizes of a function's parameters from its PTX.
func paramSizes(ptx []byte, symbol string) (sizes []int) {
	_, list, _ := bytes.Cut(ptx, []byte(".entry "+symbol+"("))
	list, _, _ = bytes.Cut(list, []byte(")"))
	for _, param := range ptxParam.FindAllSubmatch(list, -1) {
		bits, _ := strconv.Atoi(string(param[1]))
		count, _ := strconv.Atoi(string(param[2]))
		sizes = append(sizes, bits/8*max(count, 1))
	}
	return sizes
}
