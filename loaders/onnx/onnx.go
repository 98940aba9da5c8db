// Package onnx reads and writes ONNX models and tensors.
//
// A loaded graph is sorted, and its local functions are inlined. Only its inputs and
// constants have types: exporters often declare the rest wrongly, so they are left to
// inference. Operators are not looked up here, so a model loads even if it cannot run.
//
// Large weights are windows on the file's bytes, and need not be aligned.
package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/internal/pages"
)

// Limits on one model.
const (
	// MaxFileSize is the size of the model file, in bytes. External data does not count.
	MaxFileSize = 16 << 30
	// MaxFields counts protobuf fields, once functions are inlined. A node takes about a dozen.
	MaxFields = 1 << 22
	// MaxNesting is the depth of subgraphs and function calls together.
	MaxNesting = 64
	// MaxCalls is the number of function calls, those inside functions included.
	MaxCalls = 1 << 16
	// MaxInlined is the size, in bytes, of all inlined function bodies together.
	MaxInlined = 256 << 20
)

// limitError reports one of those limits.
type limitError string

func (e limitError) Error() string { return string(e) }

func overLimit(format string, limit int) error { return limitError(fmt.Sprintf(format, limit)) }

// nested says where err arose, unless that would list every level of a runaway nesting.
func nested(where string, err error) error {
	if limit, ok := errors.AsType[limitError](err); ok {
		return limit
	}
	return fmt.Errorf("%s: %w", where, err)
}

const aModel = "an ONNX model"

// Load reads the model at path. External data must lie in the model's folder or below it.
// If the model is itself a link, as in a download cache, its target's folder is allowed too.
func Load(path string) (*graph.Graph, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return load(file, path, besideOnDisk(path))
}

// LoadFS reads the model called name, and its external data, from fsys.
// Whether links are followed is up to fsys.
func LoadFS(fsys fs.FS, name string) (*graph.Graph, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	return load(file, name, func(location string) (fs.File, error) {
		return fsys.Open(path.Join(path.Dir(name), location))
	})
}

// Decode reads a model that has no external data. The graph's weights alias data,
// which must not change while the graph is in use.
func Decode(data []byte) (*graph.Graph, error) { return decode(data, nil) }

func load(file fs.File, name string, open opener) (*graph.Graph, error) {
	defer func() { _ = file.Close() }()
	var g *graph.Graph
	data, err := readModel(file)
	if err == nil {
		g, err = decode(data, open)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return g, nil
}

// readModel looks at the start of the file first, so that a large wrong one is refused at once.
func readModel(file fs.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := int(info.Size())
	switch {
	case info.IsDir():
		return nil, errors.New("it is a folder: name the .onnx file")
	case !info.Mode().IsRegular():
		size = -1
	}
	head, err := io.ReadAll(io.LimitReader(file, headSize))
	if err != nil {
		return nil, err
	}
	if err := diagnose(head, size, aModel); err != nil {
		return nil, err
	}
	if size > MaxFileSize {
		return nil, fmt.Errorf("the file is above the limit of %d GiB: save its weights as external data", MaxFileSize>>30)
	}
	buffer := bytes.NewBuffer(append(pages.Alloc[byte](size + 2*headSize)[:0], head...))
	_, err = buffer.ReadFrom(io.LimitReader(file, MaxFileSize))
	return buffer.Bytes(), err
}

// decoder holds what is common to a model's graphs, and counts against the limits.
type decoder struct {
	opsets                 map[string]int
	functions              map[functionID]*function
	symbols                map[string]*graph.Symbol
	external               externalData
	fields, inlined, calls int
}

func decode(data []byte, open opener) (*graph.Graph, error) {
	if err := diagnose(data, len(data), aModel); err != nil {
		return nil, err
	}
	d := &decoder{symbols: map[string]*graph.Symbol{}, external: externalData{open: open}}
	defer d.external.close()
	var model modelProto
	if err := d.unmarshal(data, &model); err != nil {
		return nil, err
	}
	if model.Graph == nil {
		return nil, errors.New("the file holds no graph: it is truncated, or not an ONNX model")
	}
	var err error
	if d.opsets, err = opsets(model.Opsets); err != nil {
		return nil, err
	}
	if len(d.opsets) == 0 {
		const firstWithOpsets = 3
		if value(model.IRVersion) >= firstWithOpsets {
			return nil, errors.New("the model imports no opset: the file is probably truncated")
		}
		d.opsets[""] = 1
	}
	if err := d.declareFunctions(model.Functions); err != nil {
		return nil, err
	}
	return d.graph(*model.Graph, &scope{frame: new(frame)})
}

func opsets(imports []*opsetProto) (map[string]int, error) {
	versions := map[string]int{}
	for _, opset := range imports {
		if opset.Version < 0 || opset.Version >= 1<<31 {
			return nil, fmt.Errorf("domain %q is imported with the impossible version %d", opset.Domain, opset.Version)
		}
		name := domain(opset.Domain)
		versions[name] = max(versions[name], int(opset.Version))
	}
	return versions, nil
}

func domain(name string) string {
	if name == "ai.onnx" {
		return ""
	}
	return name
}
