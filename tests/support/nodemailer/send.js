// Sends the mail that standard input describes twice, as an application that retries would.
import { json } from "node:stream/consumers";
import nodemailer from "nodemailer";

const { transport, mail } = await json(process.stdin);
const transporter = nodemailer.createTransport(transport);
for (let tries = 0; tries < 2; tries++) {
  console.log((await transporter.sendMail(mail)).response);
}
