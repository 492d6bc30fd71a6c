const { S3Client } = require("@aws-sdk/client-s3");
const { z } = require("zod");

const s3 = new S3Client({});
const Order = z.object({ count: z.coerce.number() });

module.exports = async () => {
  const order = Order.parse({ count: "42" });
  return { status: 200, body: `${order.count} ${await s3.config.region()}` };
};
