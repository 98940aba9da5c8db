// Package assemble holds what the families of detectors share: reading a model folder and its
// parameters, joining its files and the stages around them into one graph, and feeding cameras.
package assemble

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/models"
)

// Folder is a model's files.
type Folder struct {
	fsys fs.FS
	dir  string // empty unless it is on disk
	// Files lists the names of the files. Chosen is the one that the user named, if any.
	Files  []string
	Chosen string
}

// Locate lists a folder, or the folder of an .onnx file.
func Locate(path string) (*Folder, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	dir, chosen := path, ""
	if !info.IsDir() {
		dir, chosen = filepath.Dir(path), filepath.Base(path)
	}
	f, err := List(os.DirFS(dir))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	f.dir, f.Chosen = dir, chosen
	return f, nil
}

// List is [Locate] for the root of a file system.
func List(fsys fs.FS) (*Folder, error) {
	entries, err := fs.ReadDir(fsys, ".")
	if err != nil {
		return nil, err
	}
	f := &Folder{fsys: fsys}
	for _, entry := range entries {
		if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			f.Files = append(f.Files, entry.Name())
		}
	}
	return f, nil
}

// Match lists the files that match lower-case patterns, pattern by pattern, in any letter case.
func (f *Folder) Match(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		for _, name := range f.Files {
			if ok, _ := filepath.Match(pattern, strings.ToLower(name)); ok && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Only returns the chosen file, or else the one .onnx file that there is.
func (f *Folder) Only() (string, error) {
	switch names := f.Match("*.onnx"); {
	case f.Chosen != "":
		return f.Chosen, nil
	case len(names) == 0:
		return "", errors.New("the folder has no .onnx file")
	case len(names) > 1:
		return "", fmt.Errorf("the folder has several models, %q: give the path of one", names)
	default:
		return names[0], nil
	}
}

// First loads the first file that matches one of the patterns, with a preference for the chosen one.
func (f *Folder) First(patterns ...string) (*File, error) {
	switch names := f.Match(patterns...); {
	case len(names) == 0:
		return nil, fmt.Errorf("the folder has no %s", patterns[0])
	case slices.Contains(names, f.Chosen):
		return f.Load(f.Chosen)
	default:
		return f.Load(names[0])
	}
}

// Load reads one of the folder's models.
func (f *Folder) Load(name string) (file *File, err error) {
	file = &File{Name: name}
	if f.dir == "" {
		file.Graph, err = onnx.LoadFS(f.fsys, name)
	} else {
		file.Graph, err = onnx.Load(filepath.Join(f.dir, name))
	}
	return file, err
}

// Family makes a pipeline of a folder.
type Family func(*Folder, models.Options) (models.Pipeline, error)

// Open compiles the folder, or the .onnx file, at path.
func (family Family) Open(path string, options []models.Option) (*models.Detector, error) {
	folder, err := Locate(path)
	if err != nil {
		return nil, err
	}
	detector, err := family.compile(folder, options)
	if err != nil && !strings.HasPrefix(err.Error(), filepath.Clean(path)) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return detector, err
}

// OpenFS compiles the folder at the root of fsys.
func (family Family) OpenFS(fsys fs.FS, options []models.Option) (*models.Detector, error) {
	folder, err := List(fsys)
	if err != nil {
		return nil, err
	}
	return family.compile(folder, options)
}

func (family Family) compile(folder *Folder, options []models.Option) (*models.Detector, error) {
	var chosen models.Options
	for _, option := range options {
		option(&chosen)
	}
	pipeline, err := family(folder, chosen)
	if err == nil && chosen.Tap != "" {
		err = pipeline.Tap(chosen.Tap)
	}
	if err != nil {
		return nil, err
	}
	return models.New(pipeline, chosen.Engine...)
}

// File is a loaded model.
type File struct {
	Name string
	*graph.Graph
}

// Input returns the input with a name, or nil.
func (f *File) Input(name string) *graph.Value {
	if i := slices.IndexFunc(f.Inputs, func(v *graph.Value) bool { return v.Name == name }); i >= 0 {
		return f.Inputs[i]
	}
	return nil
}

// OnlyOutput names the file's output, or is empty unless there is just one.
func (f *File) OnlyOutput() string {
	if len(f.Outputs) != 1 {
		return ""
	}
	return f.Outputs[0].Name
}

// Shape returns the extents of an input that must have the given rank, with 0 for those that vary.
func (f *File) Shape(name string, rank int) ([]int, error) {
	v := f.Input(name)
	if v == nil {
		return nil, fmt.Errorf("%s has no input %q", f.Name, name)
	}
	if v.Rank() != rank {
		return nil, fmt.Errorf("%s: input %q is %v, want %d axes", f.Name, name, v, rank)
	}
	return v.Shape.Ints(0), nil
}
