package graph

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// OpName is the name by which a parsed operator is shown: its String, or its type's name.
func OpName(op any) string {
	if named, ok := op.(fmt.Stringer); ok {
		return named.String()
	}
	return reflect.Indirect(reflect.ValueOf(op)).Type().Name()
}

// Sort puts every node after those that it reads. A sorted graph keeps its order.
func (g *Graph) Sort() error {
	const open, closed = 1, 2
	type visit struct {
		node *Node
		next int
	}
	state := make(map[*Node]int, len(g.Nodes))
	sorted := make([]*Node, 0, len(g.Nodes))
	var path []visit // not recursion: a chain is as deep as the graph is long
	for _, root := range g.Nodes {
		if state[root] == 0 {
			state[root], path = open, append(path, visit{node: root})
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if top.next == len(top.node.Inputs) {
				state[top.node], sorted, path = closed, append(sorted, top.node), path[:len(path)-1]
				continue
			}
			v := top.node.Inputs[top.next]
			top.next++
			switch {
			case v == nil || v.Producer == nil || state[v.Producer] == closed:
			case state[v.Producer] == open:
				return fmt.Errorf("the graph has a cycle: %v reads %q, which depends on it", top.node, v.Name)
			default:
				state[v.Producer], path = open, append(path, visit{node: v.Producer})
			}
		}
	}
	g.Nodes = sorted
	return nil
}

// Prune drops the nodes of a sorted graph on which no output depends.
func (g *Graph) Prune() {
	live := make(map[*Node]bool, len(g.Nodes))
	for _, port := range g.Outputs {
		live[port.Value.Producer] = true
	}
	for _, n := range slices.Backward(g.Nodes) {
		for _, v := range n.Inputs {
			if v != nil && live[n] {
				live[v.Producer] = true
			}
		}
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *Node) bool { return !live[n] })
}

// Select makes the named tensors the graph's outputs.
func (g *Graph) Select(names ...string) error {
	values := make(map[string]*Value, len(g.Nodes))
	for _, v := range g.Inputs {
		values[v.Name] = v
	}
	for _, n := range g.Nodes {
		for _, v := range slices.Concat(n.Inputs, n.Outputs) {
			if v != nil {
				values[v.Name] = v
			}
		}
	}
	for _, port := range g.Outputs {
		values[port.Name] = port.Value
	}
	g.Outputs = make([]Port, len(names))
	for i, name := range names {
		if g.Outputs[i] = (Port{name, values[name]}); values[name] == nil {
			return fmt.Errorf("the model has no tensor %q", name)
		}
	}
	return nil
}

// Uses counts how often each value is read by a node or returned as an output.
func (g *Graph) Uses() map[*Value]int {
	uses := make(map[*Value]int, len(g.Nodes))
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			uses[v]++
		}
	}
	for _, port := range g.Outputs {
		uses[port.Value]++
	}
	return uses
}

// Replace makes every reader of a key of with read its value instead.
func (g *Graph) Replace(with map[*Value]*Value) {
	for _, n := range g.Nodes {
		for i, v := range n.Inputs {
			if other, ok := with[v]; ok {
				n.Inputs[i] = other
			}
		}
	}
	for i, port := range g.Outputs {
		if other, ok := with[port.Value]; ok {
			g.Outputs[i].Value = other
		}
	}
}

// Clone returns a copy whose nodes and values can be changed without touching g.
// Constants' tensors, symbols and subgraphs are shared.
func (g *Graph) Clone() *Graph {
	copies := make(map[*Value]*Value, len(g.Nodes))
	one := func(v *Value) *Value {
		if v != nil && copies[v] == nil {
			copied := *v
			copies[v] = &copied
		}
		return copies[v]
	}
	all := func(values []*Value) []*Value {
		out := make([]*Value, len(values))
		for i, v := range values {
			out[i] = one(v)
		}
		return out
	}
	out := &Graph{Name: g.Name, Inputs: all(g.Inputs), Opsets: maps.Clone(g.Opsets)}
	for _, n := range g.Nodes {
		copied := *n
		copied.Inputs, copied.Attrs = all(n.Inputs), maps.Clone(n.Attrs)
		copied.SetOutputs(all(n.Outputs)...)
		out.Nodes = append(out.Nodes, &copied)
	}
	for _, port := range g.Outputs {
		out.Outputs = append(out.Outputs, Port{port.Name, one(port.Value)})
	}
	return out
}

// String lists the nodes, one a line.
func (g *Graph) String() string {
	list := func(values []*Value) string {
		names := make([]string, len(values))
		for i, v := range values {
			if v != nil {
				names[i] = fmt.Sprintf("%q %v", v.Name, v)
			}
		}
		return strings.Join(names, ", ")
	}
	var text strings.Builder
	for _, n := range g.Nodes {
		fmt.Fprintf(&text, "%s = %s(%s)\n", list(n.Outputs), n.OpType, list(n.Inputs))
	}
	return text.String()
}
