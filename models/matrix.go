package models

import "math"

// Matrix is an affine map of column vectors, row by row: its last row is 0, 0, 0, 1.
type Matrix [4][4]float64

// Identity is the map that moves nothing.
var Identity = Matrix{{1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}}

// Pose returns the map that rotates by a quaternion (w, x, y, z), of any length, and then translates.
func Pose(translation [3]float64, quaternion [4]float64) Matrix {
	w, x, y, z := quaternion[0], quaternion[1], quaternion[2], quaternion[3]
	s := 2 / (w*w + x*x + y*y + z*z)
	return Matrix{
		{1 - s*(y*y+z*z), s * (x*y - w*z), s * (x*z + w*y), translation[0]},
		{s * (x*y + w*z), 1 - s*(x*x+z*z), s * (y*z - w*x), translation[1]},
		{s * (x*z - w*y), s * (y*z + w*x), 1 - s*(x*x+y*y), translation[2]},
		Identity[3],
	}
}

// Mul returns the map that applies n and then m.
func (m Matrix) Mul(n Matrix) (product Matrix) {
	for i := range 4 {
		for j := range 4 {
			product[i][j] = m[i][0]*n[0][j] + m[i][1]*n[1][j] + m[i][2]*n[2][j] + m[i][3]*n[3][j]
		}
	}
	return product
}

// Apply maps a position.
func (m Matrix) Apply(p [3]float64) [3]float64 {
	p = m.Turn(p)
	return [3]float64{p[0] + m[0][3], p[1] + m[1][3], p[2] + m[2][3]}
}

// Turn maps a direction, which translation leaves alone.
func (m Matrix) Turn(v [3]float64) (turned [3]float64) {
	for i := range turned {
		turned[i] = m[i][0]*v[0] + m[i][1]*v[1] + m[i][2]*v[2]
	}
	return turned
}

// Inverse returns the opposite map, or false if m is singular, not finite or not affine.
func (m Matrix) Inverse() (inverse Matrix, ok bool) {
	determinant, volume := m.determinant(), 1.0
	for i := range 3 {
		volume *= math.Sqrt(m[i][0]*m[i][0] + m[i][1]*m[i][1] + m[i][2]*m[i][2])
		for j := range 3 {
			inverse[j][i] = m.cofactor(i, j) / determinant
		}
	}
	back := inverse.Turn([3]float64{m[0][3], m[1][3], m[2][3]})
	inverse[0][3], inverse[1][3], inverse[2][3], inverse[3] = -back[0], -back[1], -back[2], Identity[3]
	const flat, slack = 1e-6, 1e-5
	ok = math.Abs(determinant) > flat*volume && math.Abs(back[0])+math.Abs(back[1])+math.Abs(back[2]) < math.MaxFloat32
	for j, v := range m[3] {
		ok = ok && math.Abs(v-Identity[3][j]) < slack
	}
	return inverse, ok
}

// Rigid reports whether m only rotates and translates, give or take the rounding of a printed matrix.
func (m Matrix) Rigid() bool {
	inverse, ok := m.Inverse()
	for i := range 3 {
		for j := range 3 {
			ok = ok && math.Abs(inverse[i][j]-m[j][i]) < 0.02
		}
	}
	return ok && m.determinant() > 0
}

func (m Matrix) cofactor(i, j int) float64 {
	return m[(i+1)%3][(j+1)%3]*m[(i+2)%3][(j+2)%3] - m[(i+1)%3][(j+2)%3]*m[(i+2)%3][(j+1)%3]
}

func (m Matrix) determinant() float64 {
	return m[0][0]*m.cofactor(0, 0) + m[0][1]*m.cofactor(0, 1) + m[0][2]*m.cofactor(0, 2)
}

// Float32 rounds the matrix, as a network takes it.
func (m Matrix) Float32() (rounded [4][4]float32) {
	for i, row := range m {
		for j, v := range row {
			rounded[i][j] = float32(v)
		}
	}
	return rounded
}
