package main

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/loaders/tensorfile"
	"github.com/bevrt/bevrt/tensor"
)

// inputFlags name a model's input files.
type inputFlags struct {
	Inputs string   `xor:"inputs" placeholder:"DIR" help:"A folder of input_N.pb, bound by name, or by position if unnamed."`
	Input  []string `xor:"inputs" sep:"none" placeholder:"NAME=FILE" help:"One input, from a .pb, .npy or .tensor file. Repeatable."`
}

func (f *inputFlags) given() bool { return f.Inputs != "" || len(f.Input) > 0 }

func (f *inputFlags) read(ports []bevrt.Port) (bevrt.Inputs, error) {
	defer debug.FreeOSMemory() // or the first run would take its memory on top of all that loading dropped
	if f.Inputs != "" {
		return readInputs(f.Inputs, ports)
	}
	if !f.given() && len(required(ports)) > 0 {
		return nil, wrongCall{fmt.Errorf("the model takes %q: give --inputs DIR or --input NAME=FILE", required(ports))}
	}
	inputs := bevrt.Inputs{}
	for _, pair := range f.Input {
		name, path, ok := splitInput(pair, ports)
		if !ok || inputs[name] != nil {
			return nil, wrongCall{fmt.Errorf("--input %q: want NAME=FILE, and each name once", pair)}
		}
		named, err := tensorfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		inputs[name] = named.Tensor
	}
	return inputs, nil
}

// splitInput prefers the longest name that the model has, since names and paths may hold "=".
func splitInput(pair string, ports []bevrt.Port) (name, path string, ok bool) {
	name, path, ok = strings.Cut(pair, "=")
	for _, port := range ports {
		if rest, found := strings.CutPrefix(pair, port.Name+"="); found && len(port.Name) > len(name) {
			name, path = port.Name, rest
		}
	}
	return name, path, ok && path != ""
}

func required(ports []bevrt.Port) []string {
	var names []string
	for _, port := range ports {
		if !port.Optional {
			names = append(names, port.Name)
		}
	}
	return names
}

func readInputs(folder string, ports []bevrt.Port) (bevrt.Inputs, error) {
	set, err := tensorfile.ReadInputs(folder)
	if err != nil {
		return nil, err
	}
	if len(set) == 0 && len(required(ports)) > 0 {
		return nil, fmt.Errorf("%s holds no input_N.pb; the model takes %q", folder, required(ports))
	}
	inputs, err := set.Bind(required(ports)...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", folder, err)
	}
	return inputs, nil
}

// maxGeneratedBytes bounds the inputs that generateInputs makes, all together.
const maxGeneratedBytes = 4 << 30

// generateInputs returns floats drawn from [0,1), and zeros for other types, since any
// other integer may be an index out of range. A symbol that dims leaves out is 1; it is
// added to assumed.
func generateInputs(ports []bevrt.Port, dims map[string]int) (inputs bevrt.Inputs, assumed []string, err error) {
	inputs, unused := bevrt.Inputs{}, maps.Clone(dims)
	random, bytes := rand.New(rand.NewPCG(1, 1)), 0
	for _, port := range ports {
		if port.Optional {
			continue
		}
		shape := port.Shape.Ints(1)
		for axis, d := range port.Shape {
			if extent, ok := dims[d.String()]; ok && !d.Static() {
				shape[axis] = extent
				delete(unused, d.String())
			} else if !d.Static() && !slices.Contains(assumed, d.String()) {
				assumed = append(assumed, d.String())
			}
		}
		err := shape.Validate()
		if bytes += shape.Size() * port.Type.Size(); err == nil && bytes > maxGeneratedBytes {
			err = fmt.Errorf("the inputs would pass the limit of %d GiB", maxGeneratedBytes>>30)
		}
		if !port.Ranked || port.Type == tensor.Undefined {
			err = errors.New("the model does not declare its type and shape")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("cannot generate input %q: %w", port.Name, err)
		}
		inputs[port.Name] = randomTensor(random, port.Type, shape)
	}
	if len(unused) > 0 {
		return nil, nil, wrongCall{fmt.Errorf("--dim: no input has a dimension called %q", slices.Sorted(maps.Keys(unused)))}
	}
	return inputs, assumed, nil
}

func randomTensor(random *rand.Rand, typ tensor.Type, shape tensor.Shape) *tensor.Tensor {
	t := tensor.New(typ, shape...)
	if tensor.Floats.Has(typ) {
		for i := range t.Size() {
			tensor.Store(t, i, []float64{float64(random.Float32())})
		}
	}
	return t
}
