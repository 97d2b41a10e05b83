package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
)

var protocol string

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func send(method, path string, body []byte) []byte {
	request := must(http.NewRequest(method, "https://api.test"+path, bytes.NewReader(body)))
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		log.Fatal(method, " ", path, ": ", response.Status)
	}
	protocol = response.Proto
	return must(io.ReadAll(response.Body))
}

func main() {
	fmt.Println(string(send("GET", "/echo", nil)))
	send("PUT", "/copy", send("GET", "/original", nil))
	fmt.Println(protocol)
}
