#!/bin/sh
# Sends an email through the HTTP API, sends it again, and reads its record.
# API_KEY is a source's api_key. `onceward dev` prints one.
set -eu
gateway=${GATEWAY:-http://127.0.0.1:8480}

call() {
  curl --silent --show-error --fail-with-body --write-out ' %{http_code}\n' \
    --header "Authorization: Bearer ${API_KEY:?set it to the api_key of a source}" "$@"
}

send() {
  call "$gateway/v1/notifications?wait=30" --header 'Content-Type: application/json' --data '{
    "key": "order-1001/shipped",
    "purpose": "shipping",
    "channel": "email",
    "to": "zoe@example.com",
    "content": {"subject": "Your order", "text": "It has shipped."}
  }'
}

answer=$(send) || { echo "$answer"; exit 1; }
echo "$answer" # 202: stored, and sent
send           # 200: a repeat of the key, which sends nothing

id=$(echo "$answer" | sed 's/.*"workflow_id":"\([^"]*\)".*/\1/')
call "$gateway/v1/notifications/$id"
