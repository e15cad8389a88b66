package launch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sluice/internal/bytesize"
	"sluice/internal/machine"
)

const (
	// block is the unit in which RAM is held, and so the precision of what is left.
	block      = 32 << 20
	settleTime = 1500 * time.Millisecond
)

// Ballast makes the machine look smaller. A child process holds the RAM, so that it is given back
// however the benchmark ends. The child is started on first use, and kept from run to run.
type Ballast struct {
	// Command runs Hold on its standard input and output.
	Command []string

	child    *exec.Cmd
	requests io.WriteCloser
	replies  *bufio.Reader
}

// Leave holds or releases RAM until this much is available. 0 releases all of it.
func (b *Ballast) Leave(bytes int64) error {
	if bytes == 0 {
		b.Release()
		return nil
	}
	if b.child == nil {
		if err := b.start(); err != nil {
			return fmt.Errorf("hold back RAM: %w", err)
		}
	}
	return b.ask(strconv.FormatInt(bytes, 10))
}

// Check returns an error if the RAM is no longer held, which makes the last run worthless.
func (b *Ballast) Check() error {
	if b.child == nil {
		return nil
	}
	return b.ask("")
}

// Release gives all the RAM back.
func (b *Ballast) Release() {
	if b.child != nil {
		b.requests.Close()
		_ = b.child.Wait()
		b.child = nil
	}
}

func (b *Ballast) start() error {
	child := exec.Command(b.Command[0], b.Command[1:]...)
	requests, err := child.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	b.child, b.requests, b.replies = child, requests, bufio.NewReader(replies)
	return nil
}

func (b *Ballast) ask(request string) error {
	fmt.Fprintln(b.requests, request)
	reply, err := b.replies.ReadString('\n')
	if err != nil {
		b.Release()
		return errors.New("the process that held back RAM has ended; the system may have run out")
	}
	if reply = strings.TrimSpace(reply); reply != "" {
		return errors.New(reply)
	}
	return nil
}

// Hold is the child's side of a Ballast. Each line of input is the bytes to leave, or empty for
// no change; each line of output is an error, or empty.
func Hold(requests io.Reader, replies io.Writer) error {
	h := holder{available: func() (int64, error) {
		_, available, err := machine.Memory()
		return available, err
	}}
	lines := bufio.NewScanner(requests)
	for lines.Scan() {
		reply := ""
		if leave, _ := strconv.ParseInt(lines.Text(), 10, 64); leave > 0 {
			// Pages that were just freed take a moment to count as available, so only a second look is believed.
			_ = h.leave(leave)
			time.Sleep(settleTime)
			if err := h.leave(leave); err != nil {
				reply = err.Error()
			}
		}
		if _, err := fmt.Fprintln(replies, reply); err != nil {
			return err
		}
	}
	return lines.Err()
}

type holder struct {
	available func() (int64, error)
	blocks    [][]byte
}

// leave looks again after every block, because the kernel's figure is an estimate that improves
// as the page cache gives way.
func (h *holder) leave(bytes int64) error {
	for grown := false; ; {
		available, err := h.available()
		switch short := available < bytes-block; {
		case err != nil:
			return err
		case available >= bytes+block:
			grown = true
			if err := h.grow(); err != nil {
				return err
			}
		case !short || grown:
			return nil
		case len(h.blocks) == 0:
			return fmt.Errorf("only %s of RAM is available, so %s cannot be left", bytesize.Format(available), bytesize.Format(bytes))
		default:
			last := len(h.blocks) - 1
			_ = unix.Munmap(h.blocks[last])
			h.blocks = h.blocks[:last]
		}
	}
}

// grow takes small pages, which leaves the contiguous memory to the server, as a smaller machine would.
func (h *holder) grow() error {
	memory, err := unix.Mmap(-1, 0, block, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return fmt.Errorf("hold back RAM: %w", err)
	}
	h.blocks = append(h.blocks, memory)
	if err = unix.Mlock(memory); err == nil {
		return nil
	}
	if runtime.GOOS != "linux" || machine.Swap() > 0 {
		return fmt.Errorf("cannot lock the RAM to hold back (%w), and unlocked it could be swapped; "+
			"raise 'ulimit -l', or on macOS the sysctl vm.user_wire_limit", err)
	}
	// Without swap, Linux cannot take a written page away.
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return nil
}
