package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

type object = map[string]any

// connect returns a real client whose requests go to transport. A bubble's clock cannot wait on a socket.
func connect(transport http.RoundTripper) *corev1client.CoreV1Client {
	config := &rest.Config{Host: "http://scripted.invalid", Transport: transport, QPS: -1}
	config.ContentType = "application/json"
	return must(corev1client.NewForConfig(config))
}

// A server answers each request as the script's next step says.
type server struct {
	requests chan *http.Request
	replies  chan reply
	stopped  chan struct{}
	// Whether a request waits for its reply.
	pending bool
	// The open watch, if any.
	stream *io.PipeWriter
}

type reply struct {
	response *http.Response
	err      error
}

func newServer() *server {
	return &server{requests: make(chan *http.Request, 1), replies: make(chan reply), stopped: make(chan struct{})}
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	select {
	case s.requests <- request:
	case <-s.stopped:
	}
	select {
	case reply := <-s.replies:
		return reply.response, reply.err
	case <-s.stopped:
		return nil, io.ErrClosedPipe
	}
}

// step returns false if it has no request to answer, or no watch to write to.
func (s *server) step(verb string, words []string) bool {
	switch verb {
	case "list":
		items := []object{}
		for _, word := range words[2:] {
			items = append(items, configMap(word))
		}
		meta := object{"resourceVersion": words[0], "continue": strings.Trim(words[1], "-")}
		return s.reply(respond(200, object{"apiVersion": "v1", "kind": "ConfigMapList", "metadata": meta, "items": items}), nil)
	case "refuse":
		return s.reply(respond(number(words[0]), status(words[0], words[1])), nil)
	case "busy":
		response := respond(429, status("429", "TooManyRequests"))
		response.Header.Set("Retry-After", "1")
		return s.reply(response, nil)
	case "unreachable":
		return s.reply(nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})
	case "reset":
		return s.reply(nil, &net.OpError{Op: "read", Err: syscall.ECONNRESET})
	case "open":
		response := respond(200, nil)
		response.Body, s.stream = io.Pipe()
		return s.reply(response, nil)
	case "ADDED", "MODIFIED", "DELETED":
		return s.event(verb, configMap(words[0]))
	case "BOOKMARK", "END":
		annotations := object{}
		if verb == "END" {
			annotations["k8s.io/initial-events-end"] = "true"
		}
		meta := object{"resourceVersion": words[0], "annotations": annotations}
		return s.event("BOOKMARK", object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
	case "ERROR":
		return s.event(verb, status(words[0], words[1])) && s.hangUp()
	case "garbage":
		return s.write("<html>") && s.hangUp()
	case "cut":
		return s.write(`{"type":"ADDED","obj`) && s.hangUp()
	case "close":
		return s.hangUp()
	default:
		panic("unknown step " + verb)
	}
}

// nextRequest describes the request that has come. If the client has no request or watch open, it waits for one.
func (s *server) nextRequest() []string {
	when := "at once"
	if len(s.requests) == 0 {
		if s.pending || s.stream != nil {
			return nil
		}
		when = "after a pause"
	}
	select {
	case request := <-s.requests:
		s.pending = true
		query := request.URL.Query()
		// A watch's length is random.
		if seconds := query.Get("timeoutSeconds"); seconds != "" && number(seconds) >= 300 && number(seconds) < 600 {
			query.Set("timeoutSeconds", "300-599")
		}
		return []string{fmt.Sprintf("%s: %s", when, strings.TrimSuffix(request.URL.Path+"?"+query.Encode(), "?"))}
	case <-time.After(61 * time.Second):
		return []string{"no request"}
	}
}

func (s *server) reply(response *http.Response, err error) bool {
	if !s.pending {
		s.stream = nil
		return false
	}
	s.pending = false
	s.replies <- reply{response, err}
	return true
}

func (s *server) event(kind string, content object) bool {
	return s.write(string(must(json.Marshal(object{"type": kind, "object": content}))) + "\n")
}

func (s *server) write(text string) bool {
	if s.stream == nil {
		return false
	}
	_, err := io.WriteString(s.stream, text)
	return err == nil
}

func (s *server) hangUp() bool {
	stream := s.stream
	s.stream = nil
	return stream != nil && stream.Close() == nil
}

func respond(code int, body object) *http.Response {
	text := io.NopCloser(strings.NewReader(string(must(json.Marshal(body)))))
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: text}
}

func status(code, reason string) object {
	status := object{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": number(code), "reason": reason}
	if reason == "TooLarge" {
		status["reason"] = "Timeout"
		status["details"] = object{"causes": []object{{"reason": "ResourceVersionTooLarge"}}}
	}
	return status
}

// configMap reads NAMESPACE/NAME:UID:VERSION:COLORS. The color ! makes it undecodable.
func configMap(word string) object {
	parts := strings.Split(word, ":")
	namespace, name, _ := strings.Cut(parts[0], "/")
	meta := object{"namespace": namespace, "name": name, "uid": parts[1], "resourceVersion": parts[2]}
	var colors any = parts[3]
	if colors == "!" {
		colors = 5
	}
	return object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": object{"colors": colors}}
}
