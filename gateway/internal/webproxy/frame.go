package webproxy

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A frame is type:u8, stream:u24, length:u32 and the payload, big-endian.
const (
	headerLen   = 8
	maxPayload  = 1 << 20
	maxStreamID = 1<<24 - 1
	maxPadding  = 255
	maxFrames   = 4096 // in one batch

	initialWindow = 4 << 20 // the credit with which each direction of a stream starts
)

type frameType uint8

const (
	frameOpen    frameType = 0x01
	frameData    frameType = 0x02
	frameClose   frameType = 0x03
	frameWindow  frameType = 0x04
	framePong    frameType = 0x06
	framePad     frameType = 0x08
	frameHello   frameType = 0x10
	frameWelcome frameType = 0x11
)

type frame struct {
	kind    frameType
	stream  uint32
	payload []byte
}

var (
	helloFrame   = frame{kind: frameHello, payload: []byte{1}}.append(nil)
	welcomeFrame = frame{kind: frameWelcome}.append(nil)
)

func windowFrame(stream uint32, credit int) frame {
	return frame{frameWindow, stream, binary.BigEndian.AppendUint32(nil, uint32(credit))}
}

func (f frame) credit() int64 { return int64(binary.BigEndian.Uint32(f.payload)) }

func (f frame) append(b []byte) []byte {
	return append(appendHeader(b, f.kind, f.stream, len(f.payload)), f.payload...)
}

func appendHeader(b []byte, kind frameType, stream uint32, length int) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(kind)<<56|uint64(stream)<<32|uint64(length))
}

var errCutFrame = errors.New("a frame is cut short")

// parseBatch reads the frames that a client sends within a session. Their payloads refer to b.
func parseBatch(b []byte) (frames []frame, err error) {
	for first := true; first || len(b) > 0; first = false {
		if len(b) < headerLen {
			return nil, errCutFrame
		}
		length := binary.BigEndian.Uint32(b[4:])
		switch {
		case length > maxPayload:
			return nil, fmt.Errorf("a frame has %d bytes", length)
		case int(length) > len(b)-headerLen:
			return nil, errCutFrame
		case len(frames) == maxFrames:
			return nil, errors.New("a batch has too many frames")
		}
		f := frame{frameType(b[0]), binary.BigEndian.Uint32(b) & maxStreamID, b[headerLen:][:length]}
		if !f.fitsClient() {
			return nil, fmt.Errorf("a client cannot send a frame of type %#x with %d bytes on stream %d", b[0], length, f.stream)
		}
		frames, b = append(frames, f), b[headerLen+length:]
	}
	return frames, nil
}

func (f frame) fitsClient() bool {
	switch f.kind {
	case frameOpen, frameClose:
		return f.stream != 0 && len(f.payload) == 0
	case frameData:
		return f.stream != 0 && len(f.payload) > 0
	case frameWindow:
		return f.stream != 0 && len(f.payload) == 4 && f.credit() > 0
	case framePong:
		return f.stream == 0
	case framePad:
		return f.stream == 0 && len(f.payload) <= maxPadding
	default:
		return false
	}
}
