package trace

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
)

const (
	npyName      = "experts.npy"
	npyMagic     = "\x93NUMPY"
	maxNPYHeader = 1 << 16
)

var (
	npyInt16    = regexp.MustCompile(`'descr':\s*'<i2'`)
	npyRowMajor = regexp.MustCompile(`'fortran_order':\s*False`)
	npyShape    = regexp.MustCompile(`'shape':\s*\((\d{1,9}),\s*(\d{1,9}),\s*(\d{1,9}),?\s*\)`)
)

// decodeNPZ reads an archive whose experts.npy is int16 [layers][tokens][used].
// The format does not say how many experts there are, so the largest one chosen is taken for the last.
func decodeNPZ(file *io.SectionReader) (*Trace, error) {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil {
		return nil, fmt.Errorf("the .npz archive is damaged or cut short: %w", err)
	}
	npy, err := archive.Open(npyName)
	if err != nil {
		return nil, fmt.Errorf("the archive needs an array named experts: %w", err)
	}
	defer npy.Close()
	layers, tokens, used, err := readNPYHeader(npy)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", npyName, err)
	}
	t, err := New(layers, maxExperts, used)
	if err != nil {
		return nil, err
	}
	if tokens > maxChoices/(layers*used) {
		return nil, fmt.Errorf("%s has %d tokens, more than the limit of %d", npyName, tokens, maxChoices/(layers*used))
	}
	// Reading on to the end makes the archive verify its checksum.
	size := 2 * layers * tokens * used
	data, err := io.ReadAll(io.LimitReader(npy, int64(size)+1))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", npyName, err)
	}
	if len(data) != size {
		return nil, fmt.Errorf("%s does not hold the %d bytes that its shape calls for", npyName, size)
	}
	t.choices = make([]int16, 0, size/2)
	token := make([]int16, layers*used)
	for step := range tokens {
		for i := range token {
			token[i] = int16(le.Uint16(data[2*((i/used*tokens+step)*used+i%used):]))
		}
		if err := t.Append(token); err != nil {
			return nil, err
		}
	}
	if tokens > 0 {
		t.Experts = int(slices.Max(t.choices)) + 1
	}
	return t, nil
}

func readNPYHeader(r io.Reader) (layers, tokens, used int, err error) {
	start := make([]byte, len(npyMagic)+2)
	if _, err := io.ReadFull(r, start); err != nil || !bytes.HasPrefix(start, []byte(npyMagic)) {
		return 0, 0, 0, errors.New("not a NumPy array")
	}
	var length [4]byte
	width := 4
	if start[len(npyMagic)] == 1 { // version 1 has a shorter length
		width = 2
	}
	if _, err := io.ReadFull(r, length[:width]); err != nil {
		return 0, 0, 0, err
	}
	text := make([]byte, min(le.Uint32(length[:]), maxNPYHeader))
	if _, err := io.ReadFull(r, text); err != nil {
		return 0, 0, 0, err
	}
	shape := npyShape.FindSubmatch(text)
	if shape == nil || !npyInt16.Match(text) || !npyRowMajor.Match(text) {
		return 0, 0, 0, fmt.Errorf("it is %.100q; save it as int16 [layers][tokens][experts used], in C order", bytes.TrimSpace(text))
	}
	dimension := func(i int) int {
		n, _ := strconv.Atoi(string(shape[i])) // at most nine digits
		return n
	}
	return dimension(1), dimension(2), dimension(3), nil
}
