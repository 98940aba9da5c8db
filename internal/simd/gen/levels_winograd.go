package main

import "github.com/bevrt/bevrt/internal/simd/gen/vec"

// The sizes of the exact Winograd form, as in package simd.
const (
	tileSide, patchSide = 4, 6
	patchPoints         = patchSide * patchSide
	chunkWords          = cacheLine / 4
	sumsPerTile         = 4 * 64 // bytes
	pointVectors        = 2
	pairedWords         = 10
	termsPerTile        = 4 * 48 // bytes
	inverseOfNine       = 0x38e38e39
)

func pointRows(m *vec.Machine) int { return min(maxTileRows, m.Vectors*3/4/pointVectors) }

// spread takes six inputs to the six points.
func spread(m *vec.Machine, x []vec.Vec, store func(i int, y vec.Vec)) {
	add, sub := m.AddShorts, m.SubShorts
	times4 := func(v vec.Vec) vec.Vec { return m.ShiftShortsLeft(v, 2) }
	even, odd := sub(x[4], x[2]), sub(x[3], x[1])
	store(0, add(times4(sub(x[0], x[2])), even))
	a, b := sub(x[4], times4(x[2])), sub(x[3], times4(x[1]))
	store(1, add(a, b))
	store(2, sub(a, b))
	twice := add(odd, odd)
	store(3, add(even, twice))
	store(4, sub(even, twice))
	store(5, sub(sub(x[5], x[3]), add(twice, twice)))
}

// emitTilePoints transforms one patch, a chunk of channels at a time.
func emitTilePoints(m *vec.Machine) {
	args, buffer := m.Arg("p"), m.LocalVectors(patchPoints)
	arg := func(name string) vec.Addr { return args.Field("pointArgs_" + name) }
	points, seen, channel := m.Int(arg("points")), m.Int(arg("seen")), m.Int(vec.Imm(0))
	m.DoWhile(vec.Is(channel, vec.Lt, arg("channels")), func() {
		chunk := m.Int(channel)
		m.SetIf(vec.Is(chunk, vec.Gt, arg("lastChunk")), chunk, arg("lastChunk"))
		m.Inc(chunk, arg("pixels"))
		for part := 0; part < cacheLine; part += m.Bytes() {
			line, step, ahead := m.Pointer(chunk.At(part/2)), m.Int(arg("pixelStride")), m.Int(arg("ahead"))
			for y := range patchSide {
				x, pixel := make([]vec.Vec, patchSide), m.Int(line)
				for i := range x {
					if x[i] = m.LoadShortBytes(pixel.At(0)); i < tileSide && part == 0 {
						m.Prefetch(pixel.Index(ahead, 1))
					}
					m.Inc(pixel, step)
				}
				spread(m, x, func(i int, v vec.Vec) { m.Store(buffer.At((i*patchSide+y)*m.Bytes()), v, vec.Whole) })
				m.Inc(line, arg("lineStride"))
			}
			all, point := m.Load(seen.At(part), vec.Whole), m.Int(points)
			m.Set(step, arg("pointStep"))
			for across := range patchSide {
				x := make([]vec.Vec, patchSide)
				for y := range x {
					x[y] = m.Load(buffer.At((across*patchSide+y)*m.Bytes()), vec.Whole)
				}
				spread(m, x, func(down int, v vec.Vec) {
					if across == 1 && down == 1 { // the only point that a constant reaches
						v = m.SubShorts(v, m.Broadcast(arg("zero")))
					}
					m.Store(point.At(part), v, vec.Whole)
					if all = m.Or(all, v); part == 0 {
						m.Prefetch(point.At(cacheLine))
					}
					m.Inc(point, step)
				})
			}
			m.Store(seen.At(part), all, vec.Whole)
		}
		m.Inc(points, vec.Imm(pointRows(m)*cacheLine))
		m.Inc(seen, vec.Imm(cacheLine))
		m.Inc(channel, vec.Imm(2*chunkWords))
	})
}

// emitPairTerms sums, for each point of a tile, the products of the words that are paired.
func emitPairTerms(m *vec.Machine) {
	args := m.Arg("p")
	arg := func(name string) vec.Addr { return args.Field("pointArgs_" + name) }
	firstOfPair := make([]uint32, m.Lanes)
	for i := 0; i < pairedWords; i += 2 {
		firstOfPair[i] = ^uint32(0)
	}
	for first := 0; first < patchPoints; first += m.Lanes {
		sums := make([]vec.Vec, min(m.Lanes, patchPoints-first))
		for i := range sums {
			sums[i] = m.Zero()
		}
		points, left := m.Int(arg("points")), m.Int(arg("channels"))
		m.DoWhile(vec.Is(left, vec.Gt, vec.Imm(0)), func() {
			point, step := m.Int(arg("pointStep")), m.Int(arg("pointStep"))
			m.Times(point, vec.Imm(first))
			m.Inc(point, points)
			for _, sum := range sums {
				x := m.Load(point.At(0), vec.Whole)
				m.AddShortProducts(sum, x, m.OddLanes(x))
				m.Inc(point, step)
			}
			m.Inc(points, vec.Imm(pointRows(m)*cacheLine))
			m.Dec(left, vec.Imm(2*chunkWords))
		})
		wanted := m.Load(m.Table("firstOfPair", firstOfPair...), vec.Whole)
		for i := range sums {
			sums[i] = m.And(sums[i], wanted)
		}
		for lanes := m.Lanes; lanes > 1; lanes /= 2 {
			var halved []vec.Vec
			for i := 0; i < len(sums); i += 2 {
				halved = append(halved, m.NeighbourSums(sums[i], sums[min(i+1, len(sums)-1)]))
			}
			sums = halved
		}
		m.Store(m.Int(arg("terms")).At(4*first), sums[0], vec.Whole)
	}
}

// emitPointProducts multiplies one point of every group of tiles by a panel, over the group's chunks
// that are not zero. Paired, it takes a·b + c·d from (a+d)(c+b), which leaves a·c and b·d to subtract.
func emitPointProducts(m *vec.Machine, paired bool) {
	args := m.Arg("p")
	arg := func(name string) vec.Addr { return args.Field("pointArgs_" + name) }
	rows, rowBytes := pointRows(m), pointVectors*m.Bytes()
	scaled := func(position vec.Int, size int, base vec.Scalar) vec.Int {
		p := m.Int(position)
		m.Times(p, vec.Imm(size))
		m.Inc(p, base)
		return p
	}
	group, points := m.Int(vec.Imm(0)), m.Int(arg("points"))
	m.DoWhile(vec.Is(group, vec.Lt, arg("groups")), func() {
		chunks := func() vec.Int { return m.Int(m.Int(arg("chunks")).Index(group, wordSize)) }
		sums, start := make([][]vec.Vec, rows), []vec.Vec{m.Zero(), m.Zero()}
		if paired {
			m.EachBit(chunks(), func(chunk vec.Int) {
				terms := scaled(chunk, rowBytes, arg("weightTerms"))
				for v, sum := range start {
					m.Assign(sum, m.SubInts(sum, m.Load(terms.At(v*m.Bytes()), vec.Whole)))
				}
			})
		}
		terms := scaled(group, rows*termsPerTile, arg("terms"))
		for row := range sums {
			if !paired {
				sums[row] = []vec.Vec{m.Zero(), m.Zero()}
				continue
			}
			term := m.Broadcast(terms.At(row * termsPerTile))
			sums[row] = []vec.Vec{m.SubInts(start[0], term), m.SubInts(start[1], term)}
		}
		out, fetch := scaled(group, rows*sumsPerTile, arg("sums")), m.Int(group)
		eachSum := func(visit func(a vec.Addr, sum vec.Vec)) {
			for row := range sums {
				for v, sum := range sums[row] {
					visit(out.At(row*sumsPerTile+v*m.Bytes()), sum)
				}
			}
		}
		eachSum(func(a vec.Addr, _ vec.Vec) { m.Prefetch(a) })
		m.Times(fetch, arg("fetchShare"))
		m.Inc(fetch, arg("fetch"))
		m.EachBit(chunks(), func(chunk vec.Int) {
			a, b := scaled(chunk, rows*cacheLine, points), scaled(chunk, chunkWords*rowBytes, arg("weights"))
			next, step := scaled(chunk, chunkWords*rowBytes, fetch), m.Int(arg("fetchStep"))
			ahead := m.Int(arg("ahead"))
			sumChunk(m, sums, a, b, paired, func(word int) {
				if word%2 == 0 {
					m.PrefetchFar(next.At(0))
					m.Inc(next, step)
				} else if word/2 < rows {
					m.Prefetch(a.Index(ahead, 1).Plus(word / 2 * cacheLine))
				}
			})
		})
		eachSum(func(a vec.Addr, sum vec.Vec) { m.Store(a, sum, vec.Whole) })
		m.Inc(points, arg("groupStep"))
		m.Inc(group, vec.Imm(1))
	})
}

// sumChunk adds the products of one chunk, and calls fetch for each of its words.
func sumChunk(m *vec.Machine, sums [][]vec.Vec, a, b vec.Int, paired bool, fetch func(word int)) {
	done := 0
	weights := func(word int) []vec.Vec {
		fetch(done)
		done++
		return []vec.Vec{m.Load(b.At(word*pointVectors*m.Bytes()), vec.Whole), m.Load(b.At((word*pointVectors+1)*m.Bytes()), vec.Whole)}
	}
	value := func(row, word int) vec.Vec { return m.Broadcast(a.At(row*cacheLine + 4*word)) }
	single := func(row, word int, w []vec.Vec) {
		x := value(row, word)
		for v, sum := range sums[row] {
			m.AddShortProducts(sum, x, w[v])
		}
	}
	word := 0
	if paired { // with a single word for each pair, the adders have as much to do as the multipliers
		for word = pairedWords; word < pairedWords*3/2; word++ {
			pair := 2 * (word - pairedWords)
			first, second, third := weights(pair), weights(pair+1), weights(word)
			for row := range sums {
				single(row, word, third)
				x, y := value(row, pair), value(row, pair+1)
				for v, sum := range sums[row] {
					m.AddShortProducts(sum, m.AddShorts(x, second[v]), m.AddShorts(y, first[v]))
				}
			}
		}
	}
	for ; word < chunkWords; word++ {
		w := weights(word)
		for row := range sums {
			single(row, word, w)
		}
	}
}

// gather takes six sums to 24, 12, 6 and 6 times the four outputs.
func gather(m *vec.Machine, load func(i int) vec.Vec) []vec.Vec {
	add, sub := m.AddInts, m.SubInts
	a, b := load(1), load(2)
	sum1, difference1 := add(a, b), sub(a, b)
	a, b = load(3), load(4)
	sum2, difference2 := add(a, b), sub(a, b)
	between := sub(difference2, difference1)
	return []vec.Vec{
		sub(add(load(0), sum2), m.ShiftLeft(sum1, 2)), sub(between, difference1),
		sub(sum2, sum1), add(add(between, difference2), load(5)),
	}
}

// tileOutputs gives one line of a tile as 64 times its sums. The first line transforms for all four.
func (l *levels) tileOutputs() [][]vec.Vec {
	buffer, factors := l.LocalVectors(tileSide*patchSide*l.vectors), []uint32{1, 2, 4, 4}
	line, tile := l.Int(l.first), l.Int(l.first)
	l.Keep(line, vec.Imm(tileSide*tileSide-1))
	l.If(vec.Is(line, vec.Eq, vec.Imm(0)), func() {
		l.Times(tile, vec.Imm(sumsPerTile/(tileSide*tileSide)))
		l.Inc(tile, l.arg("b"))
		to := l.Int(buffer)
		l.Repeat(patchSide, func() {
			points := make([]vec.Int, patchSide)
			for i := range points {
				points[i] = l.Int(tile)
				l.Inc(tile, l.arg("pointStep"))
			}
			for v := range l.vectors {
				for i, y := range gather(l.Machine, func(i int) vec.Vec {
					at := points[i].At(v * l.Bytes())
					l.Prefetch(at.Plus(sumsPerTile))
					return l.Load(at, vec.Whole)
				}) {
					l.Store(to.At((i*patchSide*l.vectors+v)*l.Bytes()), y, vec.Whole)
				}
			}
			l.Inc(to, vec.Imm(l.vectors*l.Bytes()))
		})
	})
	for i := range factors {
		factors[i] *= inverseOfNine
	}
	first := l.Broadcast(l.Pointer(l.Table("tileFactors", factors...)).Index(line, 1))
	last := l.ShiftLeft(first, 2)
	across, sums := []vec.Vec{first, l.AddInts(first, first), last, last}, make([][]vec.Vec, tileSide)
	l.Times(line, vec.Imm(patchSide*l.vectors*l.Bytes()/tileSide))
	for v := range l.vectors {
		for x, y := range gather(l.Machine, func(i int) vec.Vec {
			return l.Load(buffer.Index(line, 1).Plus((i*l.vectors+v)*l.Bytes()), vec.Whole)
		}) {
			sums[x] = append(sums[x], l.MulInts(y, across[x]))
		}
	}
	return sums
}
