package ops

import (
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/graph"
)

// binding is the extent that a name in a shape pattern has taken.
type binding struct {
	name string
	dim  graph.Dim
}

// Named returns the extent that a name has in the patterns given to [Check.Input] so far.
func (c *Check) Named(name string) graph.Dim {
	if bound := c.lookup(name); bound != nil {
		return bound.dim
	}
	return graph.Unknown
}

func (c *Check) lookup(name string) *binding {
	for i := range c.names {
		if c.names[i].name == name {
			return &c.names[i]
		}
	}
	return nil
}

func (c *Check) match(input int, shape graph.Shape, pattern string) {
	terms, count := strings.Trim(pattern, "[] "), 0
	if terms != "" {
		count = strings.Count(terms, ",") + 1
	}
	spare := len(shape) - count // axes beyond the terms; the ellipsis takes one more than that
	if gaps := strings.Count(terms, "..."); gaps > 1 || spare < -gaps || gaps == 0 && spare > 0 {
		_ = c.Failf("input %d is %v, want %s", input, shape, pattern)
		return
	}
	rest := shape
	for range count {
		var term string
		term, terms, _ = strings.Cut(terms, ",")
		if term = strings.TrimSpace(term); strings.Contains(term, "...") {
			rest = rest[spare+1:]
			continue
		}
		if term != "" && term[0] >= '0' && term[0] <= '9' {
			if n, err := strconv.Atoi(term); err != nil || differ(rest[0], graph.Fixed(n)) {
				_ = c.Failf("input %d is %v, want %s", input, shape, pattern)
			}
		} else if bound := c.lookup(term); bound == nil {
			c.names = append(c.names, binding{term, rest[0]})
		} else if term != "_" && differ(bound.dim, rest[0]) {
			_ = c.Failf("input %d is %v, want %s with %s = %v", input, shape, pattern, term, bound.dim)
		} else {
			bound.dim = betterKnown(bound.dim, rest[0])
		}
		rest = rest[1:]
	}
}
