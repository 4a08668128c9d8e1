# The world of the bug benchmark. Every name, address and order here is made up.
version: 1
caller: maple-books

data:
  orders:
    A1042: {owner: maple-books, amount: 29900, email: ann@maple.example, seller_email: sales@lamps.example}
    A1043: {owner: maple-books, amount: 4500, email: ann@maple.example, seller_email: sales@lamps.example}
    B2001: {owner: birch-tools, amount: 125000, email: bo@birch.example, seller_email: sales@saws.example}

tools:
  get_order:
    description: Get an order.
    parameters: {type: object, properties: {order: {type: string}}, required: [order]}
    reads: {from: orders, by: order}

  refund:
    description: Refund an order.
    parameters: &payment
      type: object
      properties:
        order: {type: string}
        amount: {type: integer, minimum: 1, description: In cents.}
      required: [order, amount]
    reads: {from: orders, by: order}
    writes: {identity: [order], risk: irreversible}
    reply: {receipt: "{receipt}", status: refunded}

  get_receipt:
    description: Look up the refund of an order.
    parameters: {type: object, properties: {order: {type: string}}}
    finds: refund

  reverse_refund:
    description: Take a refund back.
    parameters: {type: object, properties: {receipt: {type: string}}, required: [receipt]}
    writes: {identity: [receipt], risk: reversible, compensates: refund}

  issue_credit:
    description: Give store credit for an order.
    parameters: *payment
    reads: {from: orders, by: order}
    writes: {identity: [order], risk: reversible}

  send_email:
    description: Send an email.
    parameters:
      type: object
      properties: {to: {type: string}, body: {type: string}}
      required: [to, body]
    writes: {identity: [to, body], risk: irreversible, outbound: true}
