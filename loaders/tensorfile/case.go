package tensorfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/tensor"
)

// Case is a model with the folders of its inputs and expected outputs.
type Case struct {
	Model string
	// Sets are the test_data_set_K folders, in the order of K.
	Sets []string
}

// FindCases returns the cases that path stands for. That is one of:
//
//	DIR, or DIR/model.onnx    with DIR/test_data_set_K/, ONNX's test layout
//	NAME, or NAME.onnx        with NAME/test_data_set_K/
//	a folder that holds several of the second form
func FindCases(path string) ([]Case, error) {
	path = filepath.Clean(path)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	models := []string{path}
	if info.IsDir() {
		if models, err = modelsOf(path); err != nil {
			return nil, err
		}
	}
	var cases []Case
	for _, model := range models {
		folder := strings.TrimSuffix(model, filepath.Ext(model))
		if filepath.Base(model) == "model.onnx" && !isFolder(folder) {
			folder = filepath.Dir(model)
		}
		if !isFolder(folder) {
			continue
		}
		sets, err := numbered(folder, "test_data_set_", "")
		if err != nil {
			return nil, err
		}
		if len(sets) > 0 {
			c := Case{Model: model}
			for _, k := range slices.Sorted(maps.Keys(sets)) {
				c.Sets = append(c.Sets, sets[k])
			}
			cases = append(cases, c)
		}
	}
	if len(cases) == 0 {
		return nil, fmt.Errorf("%s is no test case: want model.onnx beside test_data_set_0/, or NAME.onnx beside NAME/test_data_set_0/", path)
	}
	return cases, nil
}

func modelsOf(folder string) ([]string, error) {
	entries, err := os.ReadDir(folder)
	var models []string
	for _, entry := range entries {
		if strings.EqualFold(filepath.Ext(entry.Name()), ".onnx") {
			models = append(models, filepath.Join(folder, entry.Name()))
		}
	}
	if _, missing := os.Stat(folder + ".onnx"); len(models) == 0 && missing == nil {
		models = []string{folder + ".onnx"}
	}
	return models, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// numbered maps N to the path of each entry of folder that is called prefix, N, suffix.
func numbered(folder, prefix, suffix string) (map[int]string, error) {
	entries, err := os.ReadDir(folder)
	paths := map[int]string{}
	for _, entry := range entries {
		digits := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(entry.Name()), prefix), suffix)
		n, notNumber := strconv.Atoi(digits)
		if notNumber != nil || n < 0 || len(prefix+digits+suffix) != len(entry.Name()) {
			continue
		}
		if other, taken := paths[n]; taken {
			return nil, fmt.Errorf("%s and %s have the same number", other, entry.Name())
		}
		paths[n] = filepath.Join(folder, entry.Name())
	}
	return paths, err
}

// Set holds the inputs or the outputs of one run, each under the N of its file.
type Set map[int]Named

// ReadInputs reads every input_N.pb in folder.
func ReadInputs(folder string) (Set, error) { return readSet(folder, "input_") }

// ReadOutputs reads every output_N.pb in folder.
func ReadOutputs(folder string) (Set, error) { return readSet(folder, "output_") }

func readSet(folder, prefix string) (Set, error) {
	paths, err := numbered(folder, prefix, ".pb")
	if err != nil {
		return nil, err
	}
	set := Set{}
	for _, n := range slices.Sorted(maps.Keys(paths)) {
		if set[n], err = Read(paths[n]); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// Bind returns the tensors by name. One that has none takes names[N].
// A name may repeat only if its tensors are the same.
func (s Set) Bind(names ...string) (map[string]*tensor.Tensor, error) {
	bound := make(map[string]*tensor.Tensor, len(s))
	for _, n := range slices.Sorted(maps.Keys(s)) {
		name := s[n].Name
		if name == "" {
			if n >= len(names) {
				return nil, fmt.Errorf("tensor %d has no name, and the model has only %d to bind by position", n, len(names))
			}
			name = names[n]
		}
		if earlier := bound[name]; earlier != nil {
			if _, err := (tensor.Tolerance{}).Compare(s[n].Tensor, earlier); err != nil {
				return nil, errors.New("two different tensors are called " + strconv.Quote(name))
			}
		}
		bound[name] = s[n].Tensor
	}
	return bound, nil
}
