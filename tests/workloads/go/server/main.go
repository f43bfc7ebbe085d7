// A net/http server on loopback, and clients that keep it busy: server REQUESTS.
package main

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
)

const clients = 8

func handle(out http.ResponseWriter, request *http.Request) {
	json.NewEncoder(out).Encode(map[string]any{"path": request.URL.Path, "headers": request.Header})
}

func main() {
	requests, _ := strconv.Atoi(os.Args[1])
	server := httptest.NewServer(http.HandlerFunc(handle))
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	var done sync.WaitGroup
	for i := 0; i < clients; i++ {
		done.Add(1)
		go func() {
			defer done.Done()
			for n := 0; n < requests/clients; n++ {
				answer, err := client.Get(server.URL + "/" + strconv.Itoa(n))
				if err != nil {
					log.Fatal(err)
				}
				io.Copy(io.Discard, answer.Body)
				answer.Body.Close()
			}
		}()
	}
	done.Wait()
}
